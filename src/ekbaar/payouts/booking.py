"""Ledger first: a payout is born together with the journal that sets its money aside."""

from ekbaar.core.settings import BANK_FILE
from ekbaar.payouts import rules
from ekbaar.payouts.effects import Effects
from ekbaar.payouts.id_series import number_in
from ekbaar.payouts.records import Payout
from ekbaar.payouts.runs.planning import Owed
from ekbaar.providers.payout_providers import PayoutProviders


def book_payout(
    payout_providers: PayoutProviders,
    effects: Effects,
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
        rail=rules.rail_for(owed.amount_paise, payer.max_imps_paise, takes_imps=owed.takes_imps),
        created_at=effects.now,
        changed_at=effects.now,
        due_at=effects.now,
    )
    rules.book_in_transit(effects, payout)
    return payout
