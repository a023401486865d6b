"""The money that really moved, whatever the merchant was told."""

from typing import Literal, get_args

from msgspec import Struct

from ekbaar.sandbox.store import Store

Book = Literal["charges", "refunds", "payouts", "chargebacks"]


class Entry(Struct, frozen=True, omit_defaults=True):
    provider: str
    id: str  # the aggregator's own, for the payment, refund, dispute or payout
    reference: str
    amount_paise: int
    account_number: str | None = None  # that a payout reached


class Books:
    def __init__(self, store: Store) -> None:
        self._books = {book: store.table(f"books.{book}", Entry) for book in get_args(Book)}

    def write(self, book: Book, entry: Entry) -> int:
        """Set what this payment, refund, dispute or payout has moved, net, and return what it was before.

        Money that came back leaves no entry.
        """
        key = f"{entry.provider}:{entry.id}"
        before = self._books[book].get(key)
        if entry.amount_paise:
            self._books[book].put(key, entry)
        else:
            self._books[book].delete(key)
        return before.amount_paise if before else 0

    def has(self, book: Book, provider: str, reference: str) -> bool:
        return any(
            (each.provider, each.reference) == (provider, reference) for each in self._books[book].values()
        )

    def read(self) -> dict[Book, list[Entry]]:
        return {book: [entry for _, entry in table.items()] for book, table in self._books.items()}
