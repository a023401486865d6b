"""The cases that a payout opens when it is stuck, unproved or contradicted."""

from ekbaar.core.money import format_paise
from ekbaar.ledger.checkpoints import Payable
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.gate import GateFacts
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.providers.interface.errors import BadCredentials, ProviderError
from ekbaar.providers.interface.payouts import PayoutUpdate


def open_stuck(transfer: Transfer, why: str, error: str | None = None) -> None:
    payout = transfer.payout
    transfer.effects.open_case(
        PayoutCaseType.PAYOUT_STUCK,
        payout.id,
        payout.amount_paise,
        f"Payout {payout.id} is {payout.status}: {why}. Look for {payout.tag} on the bank statement.",
        ours={"seller_id": payout.seller_id, "sent_at": payout.sent_at},
        theirs={"payout_id": payout.provider_payout_id, "error": error},
    )


def open_unproved(transfer: Transfer, facts: GateFacts) -> None:
    payout = transfer.payout
    if payout.seller_id and facts.booked_paise == payout.amount_paise:
        open_overstated(transfer.effects, payout.seller_id, Payable(facts.cached_paise, facts.proved_paise))
        return
    transfer.effects.open_case(
        PayoutCaseType.UNPROVED,
        payout.id,
        payout.amount_paise,
        f"The ledger's entries do not bear out payout {payout.id}, so it is not sent. Run `ekbaar audit`.",
        ours={"booked_paise": facts.booked_paise, "left_paise": facts.proved_paise},
        theirs={},
    )


def open_overstated(effects: PayoutEffects, seller_id: str, payable: Payable) -> None:
    excess_paise = payable.cached_paise - payable.proved_paise
    effects.open_case(
        PayoutCaseType.UNPROVED,
        seller_id,
        excess_paise,
        f"{seller_id}'s payable balance is {format_paise(excess_paise)} more than the ledger's entries add up to. "
        "Nothing beyond the entries is paid. Find out what changed it, then run `ekbaar audit --rebuild-balances`.",
        ours={"cached_paise": payable.cached_paise, "proved_paise": payable.proved_paise},
        theirs={},
    )


def open_contradicted(transfer: Transfer, update: PayoutUpdate, what: str) -> None:
    payout = transfer.payout
    transfer.effects.open_case(
        PayoutCaseType.PAYOUT_CONTRADICTED,
        payout.id,
        payout.amount_paise,
        f"Of payout {payout.id}, {payout.provider} {what}.",
        ours={"seller_id": payout.seller_id, "status": payout.status},
        theirs={"state": update.state, "amount_paise": update.amount_paise, "said": update.unknown_statuses},
    )


def open_if_bad_credentials(effects: PayoutEffects, provider: str, error: ProviderError) -> None:
    if isinstance(error, BadCredentials):
        effects.open_case(
            PayoutCaseType.BAD_CREDENTIALS,
            f"{provider}/payouts",
            None,
            f"{provider} refuses our key or our IP address. Check payout_providers.{provider}.",
            ours={},
            theirs={"error": str(error)},
        )
