"""What payouts need from a refund that is paid by bank transfer. Payouts and payments do not import each other."""

from typing import Protocol

from ekbaar.infra.db.pool import Connection


class RefundTransfers(Protocol):
    """Implemented by `ekbaar.payments.refunds.Refunds`. Each call locks the refund's checkout."""

    async def begin_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, *, already_sent: bool
    ) -> int:
        """Reserve the refund for this payout, and return its amount. `already_sent` if a restore lost the payout."""

    async def is_owed_by_transfer(self, connection: Connection, refund_id: str, payout_id: str) -> bool: ...

    async def end_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, paid_ids: list[str]
    ) -> None: ...
