"""Runs the rules of pay-in with no database."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from random import Random

import msgspec
from pydantic import SecretStr

from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import Cause, IssuedAction, Payment
from ekbaar.payments.requests import CheckoutRequest, PayRequest
from ekbaar.payments.rule_runner import run_follow_up_steps
from ekbaar.payments.rules import attempts, checkouts, results
from ekbaar.providers.interface.gateway import (
    ChargeState,
    ChargeUpdate,
    Order,
    OrderUpdate,
)
from ekbaar.sellers.records import Seller
from ekbaar.tax.rates import RateName, Rates, StoredRate
from tests.market import cart

SETTINGS = Settings(home_state="29", providers={"psp": {"key_id": "k", "key_secret": "s"}})

VAULT = Vault([SecretStr(new_encryption_key())])
VAULT.load("a hashing key", [])


def rates_of(**values):
    since = date(2020, 1, 1)
    return Rates(
        [
            StoredRate(id=number, name=name, effective_from=since, value=values.get(name, 0), rule="")
            for number, name in enumerate(RateName, start=1)
        ]
    )


NO_TAX = rates_of()


class InMemoryCheckout:
    """One checkout, a clock that ticks with each change, and the balances and events so far."""

    def __init__(self, *orders, rates=NO_TAX, seller=None, **more):
        self.rates = rates
        self.time = datetime(2027, 1, 1, tzinfo=UTC)
        self.runtime = Runtime(self, Random(0))
        self.balances, self.journal_keys, self.events = Counter(), [], []
        sellers = {
            each["seller_id"]: Seller(
                id=each["seller_id"],
                name="",
                commission_bps=1000,
                **(seller or {"state": "29", "gstin_suffix": "1ZF", "registration": "regular"}),
                created_at=self.time,
                updated_at=self.time,
            )
            for each in orders
        }
        self.aggregate = CheckoutAggregate()
        request = msgspec.convert(cart(*orders, **more), CheckoutRequest)
        draft = checkouts.draft(request, sellers, self.runtime, SETTINGS, VAULT)
        paying = PayRequest(method=Method.UPI_QR)
        self.id = self.run(attempts.start, draft.checkout, paying, "psp", (), draft=draft).payment_id
        self.run(attempts.record_next_action, self.payment, Order("o"), IssuedAction("upi", "upi://pay"))

    def now(self):
        return self.time

    def run(self, rule, *args, draft=None):
        self.time += timedelta(seconds=1)
        change = CheckoutChange(
            before=self.aggregate,
            aggregate=(draft or self.aggregate).copy(),
            cause=Cause.WEBHOOK,
            now=self.time,
            runtime=self.runtime,
            settings=SETTINGS,
            can_close_orders=frozenset(),
            rates=self.rates,
        )
        result = rule(change, *args)
        run_follow_up_steps(change)
        self.aggregate = change.aggregate
        self.events += [event.type for event in change.events]
        for journal in change.journals:
            assert journal.key not in self.journal_keys
            self.journal_keys.append(journal.key)
            for line in journal.lines:
                self.balances[line.account] += line.amount_paise
        return result

    @property
    def payment(self):
        return self.aggregate.get(Payment, self.id)

    def webhook(self, **parts):
        return self.run(
            results.apply_webhook, self.payment, ReceivedUpdate(OrderUpdate(order_id="o", **parts))
        )

    def check(self, **parts):
        asked_at = self.time + timedelta(seconds=1)  # the instant of the change
        self.run(results.apply, self.id, ReceivedUpdate(OrderUpdate(order_id="o", **parts), asked_at))

    def pay(self):
        self.webhook(charges=(charge(ChargeState.CAPTURED, self.aggregate.checkout.amount_paise),))

    def nonzero(self):
        return {account: paise for account, paise in self.balances.items() if paise}


def charge(state, amount_paise=100_00, charge_id="c"):
    return ChargeUpdate(id=charge_id, state=state, amount_paise=amount_paise)
