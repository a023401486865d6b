"""The ways in which a buyer can pay."""

from enum import StrEnum


class Method(StrEnum):
    UPI_INTENT = "upi_intent"
    UPI_QR = "upi_qr"
    CARD = "card"
    NETBANKING = "netbanking"
    WALLET = "wallet"

    @property
    def is_upi(self) -> bool:
        return self in (Method.UPI_INTENT, Method.UPI_QR)
