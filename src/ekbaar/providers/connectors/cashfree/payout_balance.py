"""The balance of a Cashfree Payouts account. V2 has no call for it, so this one is made to V1.

V1 lives on other hosts, wants a short-lived token, and reports its errors inside a 200.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import TypeVar

import aiohttp
from msgspec import Struct

from ekbaar.core.money import paise_from_rupees
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.connectors.cashfree.api import LIVE_URL, credential_headers
from ekbaar.providers.interface.errors import BadCredentials
from ekbaar.providers.toolkit.fields import MalformedJson, Token, convert, pick
from ekbaar.providers.toolkit.transport import Endpoint, Limiter, Transport, parse_json

T = TypeVar("T")

_V1_HOSTS = {
    LIVE_URL: "https://payout-api.cashfree.com",
    "https://sandbox.cashfree.com": "https://payout-gamma.cashfree.com",
}


class _Grant(Struct):
    token: Token


class _Funds(Struct, rename="camel"):
    available_balance: Decimal


class Balance:
    def __init__(self, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        host = settings.base_url or LIVE_URL
        base_url = _V1_HOSTS.get(host, host) + "/payout/v1"
        self._transport = Transport(session, base_url, settings.timeout_seconds, limiter)
        self._credentials = credential_headers(settings)

    async def available_paise(self) -> int | None:
        """None if V1 gives no balance, which must not stop an account that pays through V2."""
        try:
            grant = await self._call("POST", "/authorize", self._credentials, _Grant)
            funds = await self._call("GET", "/getBalance", {"Authorization": f"Bearer {grant.token}"}, _Funds)
            return paise_from_rupees(max(funds.available_balance, Decimal(0)))
        except (BadCredentials, MalformedJson, ValueError, ArithmeticError):
            return None

    async def _call(self, method: str, path: str, headers: Mapping[str, str], shape: type[T]) -> T:
        headers = {**headers, "Content-Type": "application/json"}  # required, though neither call has a body
        reply = await self._transport.call(Endpoint.PAYOUT_STATUS, method, path, headers=headers)
        return convert(pick(parse_json(reply.body), "data"), shape)
