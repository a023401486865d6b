"""Engines, as a user would write them."""

import asyncio


async def by_order_id(payer):
    match payer.order_id:
        case "stolen":
            return f"Known <b>thief</b>\0 with {payer.method}"
        case "slow":
            await asyncio.Event().wait()
        case "broken":
            raise LookupError(f"{payer.device_id} {payer.buyer_phone}")
        case "odd":
            return False
    return None


def blocking(payer):
    return None
