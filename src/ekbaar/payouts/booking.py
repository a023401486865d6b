"""Ledger first: a payout is created together with the journal that sets its money aside."""

from ekbaar.core.settings import BANK_FILE
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.id_series import number_in
from ekbaar.payouts.owed import Owed
from ekbaar.payouts.records import Payout
from ekbaar.payouts.rules import transitions
from ekbaar.providers.interface.payouts import Rail
from ekbaar.providers.payout_providers import PayoutProviders

_RTGS_FROM_PAISE = 2_00_000_00


def book_payout(
    payout_providers: PayoutProviders,
    effects: PayoutEffects,
    owed: Owed,
    payout_id: str,
    *,
    run_id: str | None = None,
    approval_id: str | None = None,
    refund_id: str | None = None,
) -> Payout:
    payer = payout_providers.first
    payout = Payout(
        id=payout_id,
        number=0 if payer.name == BANK_FILE else number_in(payout_id),
        run_id=run_id,
        approval_id=approval_id,
        seller_id=owed.seller_id,
        refund_id=refund_id,
        bank_account_id=owed.bank_account_id,
        provider=payer.name,
        paid_from=payout_providers.paying_account,
        amount_paise=owed.amount_paise,
        reserved_paise=owed.reserved_paise,
        rail=rail_for(owed.amount_paise, payer.max_imps_paise, takes_imps=owed.takes_imps),
        created_at=effects.now,
        changed_at=effects.now,
        due_at=effects.now,
    )
    transitions.book_in_transit(effects, payout)
    return payout


def rail_for(amount_paise: int, max_imps_paise: int, *, takes_imps: bool) -> Rail:
    if takes_imps and amount_paise <= max_imps_paise:
        return Rail.IMPS
    return Rail.RTGS if amount_paise >= _RTGS_FROM_PAISE else Rail.NEFT
