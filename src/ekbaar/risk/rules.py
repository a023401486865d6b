"""The built-in rules, as pure functions of a payer and of the last hour's tries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.core.settings import RiskSettings
from ekbaar.risk.tries import RATE_WINDOW, History, Try
from ekbaar.risk.verdicts import Payer, Rule, RuleHit

# On a bad day a third of cards are declined. Many guests who share one placeholder id never reach this ratio.
_DECLINES_FOR_EACH_PAID = 4


@dataclass(frozen=True, slots=True)
class CardResults:
    """The results of some orders in the last hour."""

    declined_cards: int  # not counting failures of a bank or an aggregator
    paid_orders: int


def evaluate(history: History, now: datetime, limits: RiskSettings) -> RuleHit | None:
    """A refusal takes precedence over a rate limit, so that nobody is told to come back only to be refused."""
    payer = history.payer
    # Guests may all have been given one placeholder, and would then look like one very busy buyer.
    by_buyer = history.by_buyer if payer.account_created_at or limits.limit_guests else ()
    hits = (
        *_new_account(payer, by_buyer, now, limits),
        *_velocity(Rule.BUYER_VELOCITY, "buyer", payer, by_buyer, limits.buyer_orders_per_hour),
        *_velocity(Rule.DEVICE_VELOCITY, "device", payer, history.by_device, limits.device_orders_per_hour),
        *_shared_device(payer, history.by_device, limits.buyers_per_device),
        *_rate(Rule.BUYER_RATE, "buyer", history, by_buyer, now, limits.buyer_tries_per_minute),
        *_rate(Rule.DEVICE_RATE, "device", history, history.by_device, now, limits.device_tries_per_minute),
    )
    return hits[0] if hits else None


def card_orders(history: History) -> dict[str, set[str]]:
    """The orders whose results must be loaded before a card is tried. A first try on a first order needs none."""
    if history.payer.method is not Method.CARD:
        return {}
    return {
        who: {each.order_id for each in tries if each.method is Method.CARD}
        for who, tries in (("buyer", history.by_buyer), ("device", history.by_device))
        if len(tries) > 1 or (tries and history.declines)
    }


def card_testing(who: str, results: CardResults, limit: int) -> RuleHit | None:
    if results.declined_cards < max(limit, _DECLINES_FOR_EACH_PAID * results.paid_orders):
        return None
    return RuleHit(
        Rule.CARD_TESTING,
        f"This {who} had {results.declined_cards} cards declined in an hour, and {results.paid_orders} accepted.",
    )


def _new_account(
    payer: Payer, tries: Sequence[Try], now: datetime, limits: RiskSettings
) -> Iterator[RuleHit]:
    hours, max_paise = limits.new_account_hours, limits.new_account_max_paise
    if not (hours and payer.account_created_at) or now - payer.account_created_at >= timedelta(hours=hours):
        return
    who = f"account, under {hours} h old,"
    if max_paise and payer.amount_paise > max_paise:
        yield RuleHit(Rule.NEW_ACCOUNT, f"This {who} may pay up to {format_paise(max_paise)}.")
    yield from _velocity(Rule.NEW_ACCOUNT, who, payer, tries, limits.new_account_orders_per_hour)


def _velocity(rule: Rule, who: str, payer: Payer, tries: Sequence[Try], limit: int) -> Iterator[RuleHit]:
    earlier = _count_before(payer.order_id, [each.order_id for each in tries])
    if limit and earlier >= limit:
        yield RuleHit(rule, f"This {who} had tried to pay {earlier} other orders in an hour.")


def _shared_device(payer: Payer, tries: Sequence[Try], limit: int) -> Iterator[RuleHit]:
    earlier = _count_before(payer.buyer_id, [each.buyer_id for each in tries])
    if limit and earlier >= limit:
        yield RuleHit(Rule.SHARED_DEVICE, f"{earlier} other buyers had used this device in an hour.")


def _count_before(ours: str, newest_first: list[str]) -> int:
    """Only earlier values count, so an order that was allowed once can always be tried again."""
    in_order = list(dict.fromkeys(reversed(newest_first)))
    return in_order.index(ours) if ours in in_order else len(in_order)


def _rate(
    rule: Rule, who: str, history: History, tries: Sequence[Try], now: datetime, limit: int
) -> Iterator[RuleHit]:
    if not limit or len(tries) <= limit:
        return
    index = next((index for index, each in enumerate(tries) if history.is_own(each)), -1)
    earlier = [each for each in tries[index + 1 :] if each.at > now - RATE_WINDOW]
    if len(earlier) >= limit:
        wait = earlier[limit - 1].at + RATE_WINDOW - now
        yield RuleHit(rule, f"This {who} had made {len(earlier)} tries in a minute.", wait.total_seconds())
