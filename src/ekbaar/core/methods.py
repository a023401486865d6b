"""The ways in which a buyer can pay."""

from enum import StrEnum


class Method(StrEnum):
    UPI_INTENT = "upi_intent"
    UPI_QR = "upi_qr"
    CARD = "card"
    NETBANKING = "netbanking"
    WALLET = "wallet"

    @property
    def is_hosted(self) -> bool:
        """Paid on the aggregator's own page, where the buyer may try several times without our knowing."""
        return self not in (Method.UPI_INTENT, Method.UPI_QR)
