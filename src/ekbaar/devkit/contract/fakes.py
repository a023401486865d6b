"""What the contract tests need from a fake: a server that imitates a provider's API, and has these controls.

Write it from the provider's documents and not from the connector, so that the two cannot share a mistake. It need
not imitate lost connections, timeouts or HTTP errors: the tests inject those through a proxy.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

Outcome = Literal["success", "declined", "bank_down", "unknown_status"]
DisputeStatus = Literal["open", "lost", "won"]
AccountStatus = Literal["valid", "invalid", "no_verdict", "no_imps"]


class Fake(Protocol):
    @property
    def settings(self) -> Mapping[str, object]:
        """The provider's table in the settings, with the fake's address as `base_url`."""

    async def run_due(self) -> None:
        """Do whatever has fallen due by the clock, and deliver every webhook that is waiting."""


class GatewayFake(Fake, Protocol):
    """`reference` is our payment id. By default, a refund succeeds at once."""

    async def pay(self, reference: str, outcome: Outcome, amount_paise: int | None = None) -> str:
        """Pay as the buyer: the order's amount, unless another is given. Returns the payment's id."""

    async def hold_refunds(self) -> None:
        """New refunds stay pending."""

    async def fail_refund(self, reference: str) -> None:
        """The payment's latest refund fails, even if it had succeeded."""

    async def refund_on_dashboard(self, reference: str, amount_paise: int) -> None: ...

    async def refunded_paise(self) -> list[int]:
        """Each refund that a buyer has really been paid."""

    async def download_report(self, folder: Path) -> Path:
        """The report of everything settled so far. Asked for only if the plugin has a `report`."""


class DisputeFake(GatewayFake, Protocol):
    async def dispute(self, reference: str, status: DisputeStatus, amount_paise: int | None = None) -> str:
        """Open a chargeback on the payment, or move the one that it has. Returns its id."""


class SavedCardFake(GatewayFake, Protocol):
    async def pay_and_save_card(self, reference: str, fields: Mapping[str, str]) -> None:
        """As the buyer, open the page with these fields of a next action, pay by card, and agree to save it."""


class Transfer(NamedTuple):
    reference: str
    amount_paise: int
    account_number: str


class PayoutFake(Fake, Protocol):
    """`reference` is our payout id. By default, an account is valid and a payout is paid at once."""

    async def set_account(self, number: str, status: AccountStatus, name_at_bank: str) -> None: ...

    async def set_funds(self, amount_paise: int) -> None: ...

    async def hold_payouts(self) -> None:
        """New payouts stay pending."""

    async def refuse_payouts(self) -> None:
        """Every request for a payout gets the provider's plain "bad request", whether or not it is a repeat."""

    async def end_payout(self, reference: str, outcome: Literal["success", "failure"]) -> None: ...

    async def return_payout(self, reference: str) -> None:
        """The payee's bank sends it back, because the account is closed."""

    async def transfers(self) -> list[Transfer]:
        """What payees really hold: nothing that is pending, failed or returned, and no penny drop."""
