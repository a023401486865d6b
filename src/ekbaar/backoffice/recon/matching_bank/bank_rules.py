"""Operators' rules for recurring statement lines that no journal explains, such as bank charges."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ekbaar.backoffice.recon.importing.narrations import mask_narration
from ekbaar.backoffice.recon.provider_bills import all_providers
from ekbaar.backoffice.recon.statements.model import Direction
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.money import share
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, debit

# No account that a seller, a buyer or the government has a claim on.
RuleAccount = Literal["bank_charges", "provider_fees", "other_income", "main_books", "provider_payable"]


class BankRule(Struct, frozen=True, kw_only=True):
    id: str
    contains: str  # in the narration, whatever its letter case and spacing
    direction: Direction
    max_paise: int
    account: RuleAccount
    gst_bps: int  # included in the amount
    provider: str | None = None  # only with `provider_payable`

    def explains(self, narration: str, amount_paise: int) -> bool:
        return (
            (amount_paise > 0) == (self.direction == "credit")
            and abs(amount_paise) <= self.max_paise
            # A stored narration is masked, so a rule that names a loan's account number must be too.
            and any(
                _normalize(text) in _normalize(narration)
                for text in (self.contains, mask_narration(self.contains))
            )
        )

    @property
    def is_withdrawal(self) -> bool:
        """Such a rule is not applied to an escrow, from which only an approval takes the marketplace's money."""
        return self.direction == "debit" and self.account in ("main_books", "other_income")

    def other_side(self, amount_paise: int) -> list[Line]:
        gst_paise = share(abs(amount_paise), self.gst_bps, 10_000 + self.gst_bps) * (
            -1 if amount_paise > 0 else 1
        )
        return [debit(self.account, -amount_paise - gst_paise), debit(accounts.GST_INPUT, gst_paise)]


BANK_RULES = Table("bank_rules", BankRule)


async def add_rule(connection: Connection, settings: Settings, rule: BankRule) -> None:
    """The trigger `approved` on `bank_rules` requires a `bank_rule` approval in the same transaction."""
    if rule.account != "provider_payable":
        if rule.provider is not None:
            raise Invalid("provider", "is only for the account provider_payable")
    elif rule.provider not in all_providers(settings):
        raise Invalid("provider", f"must be one of {', '.join(all_providers(settings))}")
    elif rule.gst_bps:
        raise Invalid("gst_bps", "must be 0 for provider_payable, since the GST was booked with the fees")
    await BANK_RULES.insert(connection, [rule])


async def list_rules(connection: Connection) -> list[BankRule]:
    """Oldest first, which is the order in which they are tried."""
    return await BANK_RULES.select(connection, "ORDER BY id")


async def remove_rule(database: Database, actor: str, rule_id: str, now: datetime) -> None:
    """Its journals stay booked."""
    async with transaction_as(database, actor, now) as connection:
        if not await connection.fetchval("DELETE FROM bank_rules WHERE id = $1 RETURNING true", rule_id):
            raise NotFound("rule", rule_id)


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())
