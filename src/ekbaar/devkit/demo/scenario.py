"""Two weeks of a marketplace, in chapters, run through the real API. Every figure printed is read back from it."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from secrets import randbelow, token_hex

from rich.console import Console

from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.core.clock import day_of
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Route
from ekbaar.devkit.demo.console_client import signed_in
from ekbaar.devkit.demo.sellers import LAMPS, OTHER_SELLERS, SILKS, WOOL
from ekbaar.devkit.demo.traffic import BackgroundTraffic
from ekbaar.devkit.stack.client import Client, Json

# The chapters take a little less, so a stack that starts this far behind ends the scenario at the real time.
DURATION = timedelta(days=15)
# For a stack with no routes of its own, so that both aggregators get traffic.
ROUTES = {
    method: [Route(provider="cashfree"), Route(provider="razorpay", priority=2)]
    for method in ("upi_qr", "card")
}

_SELLERS = (SILKS.id, WOOL.id)
_SAREE, _SHAWL = SILKS.order(1180), WOOL.order(525)
_BUYERS_IN_OUTAGE = 40
_BANK_CHARGE_RUPEES = 590
# Left in the payout account, so that no later run by the user goes unfunded.
_AMPLE_FUNDS_PAISE = 1_00_00_000_00
_TO_FIRST_SETTLEMENT = timedelta(days=4)
_TO_NEXT_RUN = timedelta(hours=25)  # A day, and time for the run itself.


class Scenario:
    def __init__(self, client: Client, console: Console, orders_a_day: int) -> None:
        self._client = client
        self._console = console
        self._traffic = BackgroundTraffic(client, orders_a_day)
        self._chapters = 0
        self._checkouts: list[Json] = []

    async def play(self) -> str:
        """Returns the pay page of a checkout that is left open.

        The stack may have run the scenario before, so a chapter relies only on what this run has done.
        """
        for seller in (SILKS, WOOL, LAMPS, *OTHER_SELLERS):
            await self._client.api("PUT", f"/sellers/{seller.id}", seller.details())
        try:
            paid = await self._plain_payment()
            await self._double_tap()
            await self._lost_reply()
            await self._paid_twice()
            await self._part_refund(paid)
            await self._real_cart()
            await self._chargeback()
            await self._outage()
            await self._tax(paid)
            await self._bank_accounts()
            payouts = await self._seller_payouts()
            await self._returned_payout(payouts)
            await self._own_terms()
            await self._background_summary()
            await self._reconciliation()
            await self._debit_without_order()
            await self._maker_and_checker()
        finally:
            await self._client.control("faults", "DELETE")
            await self._traffic.set_funds(_AMPLE_FUNDS_PAISE)
        return str((await self._traffic.open_checkout())["pay_url"])

    async def _plain_payment(self) -> Json:
        self._begin_chapter("A plain payment")
        checkout = await self._checkout(_SAREE, _SHAWL)
        self._say(f"A cart from two sellers comes to {format_paise(checkout['amount_paise'])}.")
        payment = await self._pay(checkout)
        self._say(f"The buyer is handed {payment['next_action']['uri']}")
        payment = await self._approve(payment)
        self._say(f"They approve it. The payment is {payment['status']}, with UTR {payment['utr']}.")
        self._say(f"The shop hears: {await self._events(checkout)}.")
        return payment

    async def _double_tap(self) -> None:
        self._begin_chapter("A double tap")
        checkout, key = await self._checkout(_SAREE), token_hex(8)
        taps = await asyncio.gather(*(self._pay(checkout, key=key) for _ in range(2)))
        links = {tap["next_action"]["uri"] for tap in taps}
        self._say(
            f"Two requests at once give {len({tap['id'] for tap in taps})} payment and {len(links)} link."
        )
        await self._approve(taps[0])
        self._say(f"By the aggregator's own books, the buyer has paid {await self._net_paid(checkout)}.")

    async def _lost_reply(self) -> None:
        self._begin_chapter("A lost reply")
        checkout = await self._checkout(_SHAWL)
        await self._client.control(
            "faults", provider=await self._primary_provider(), call="order", fault="drop_reply", times=1
        )
        second = await self._pay(checkout)
        first = (await self._client.api("GET", f"/checkouts/{checkout['id']}"))["payments"][0]
        self._say(
            f"{first['provider']} takes the order, and its reply is lost. That attempt is {first['status']}."
        )
        self._say(f"The buyer never sees it, and gets one link, from {second['provider']}.")
        second = await self._approve(second)
        await self._client.wait(10)
        first = await self._payment(first)
        self._say(
            f"That one is {second['status']}. A status check finds the first unpaid, "
            f"and only then is it {first['status']}."
        )

    async def _paid_twice(self) -> None:
        self._begin_chapter("UPI and card both succeed")
        checkout = await self._checkout(_SAREE)
        upi, card = await self._pay(checkout), await self._pay(checkout, method="card")
        self._say(f"UPI hangs, so the buyer pays by card: {(await self._approve(card))['status']}.")
        upi = await self._approve(upi)
        self._say(f"Then the UPI payment goes through too: {upi['status']} ({upi['surplus_reason']}).")
        self._say(f'The buyer reads: "{upi["buyer_message"]}"')
        self._say(f"By the aggregator's own books, they have paid {await self._net_paid(checkout)} net.")
        self._say(f"The shop hears: {await self._events(checkout)}.")

    async def _part_refund(self, payment: Json) -> None:
        self._begin_chapter("A part refund")
        saree = (await self._client.api("GET", f"/checkouts/{payment['checkout_id']}"))["seller_orders"][0]
        before = await self._balance(saree["seller_id"])
        body = {"amount_paise": saree["amount_paise"] // 2, "seller_order_id": saree["id"]}
        refund = await self._client.api("POST", f"/payments/{payment['id']}/refunds", body)
        await self._client.wait()
        refund = await self._client.api("GET", f"/refunds/{refund['id']}")
        amount = format_paise(refund["amount_paise"])
        self._say(f"Half the price of the first cart's saree goes back: {amount}, {refund['status']}.")
        sellers_paise = before - await self._balance(saree["seller_id"])
        self._say(f"The seller gives up {format_paise(sellers_paise)}, and our fees the rest.")

    async def _real_cart(self) -> None:
        self._begin_chapter("A cart with a coupon and store credit")
        terms = {"return_window_days": 1, "weekdays": ["fri"], "reserve_bps": 1000, "reserve_days": 30}
        await self._client.api("PATCH", f"/sellers/{LAMPS.id}", {"payout_terms": terms})
        checkout = await self._checkout(
            LAMPS.order(1180) | {"reference": "LAMP-07", "description": "Blue pottery lamp"},
            LAMPS.order(1000) | {"reference": "BOOK-12", "description": "Atlas of India", "taxable_paise": 0},
            LAMPS.order(59) | {"description": "Shipping", "supply": "shipping"},
            LAMPS.order(0) | {"description": "Free bookmark"},
            discount_paise=200_00,
            store_credit_paise=500_00,
        )
        lines = checkout["seller_orders"]
        self._say(
            "; ".join(f"{each['description']}, {format_paise(each['amount_paise'])}" for each in lines) + "."
        )
        self._say(
            f"A coupon takes off {format_paise(sum(each['discount_paise'] for each in lines))} and store credit pays "
            f"{format_paise(checkout['store_credit_paise'])}, which leaves {format_paise(checkout['amount_paise'])}."
        )
        payment = await self._approve(await self._pay(checkout))
        book = await self._client.api("GET", f"/seller-orders/{lines[1]['id']}")
        body: Json = {"lines": [{"seller_order_id": book["id"], "amount_paise": book["refundable_paise"]}]}
        refund = await self._client.api("POST", f"/payments/{payment['id']}/refunds", body)
        self._say(
            f"The atlas goes back. The buyer gets {format_paise(refund['amount_paise'])}, of which "
            f"{format_paise(refund['store_credit_paise'])} is store credit."
        )
        body = {
            "kind": "logistics",
            "amount_paise": 80_00,
            "description": "Return pickup",
            "seller_order_id": book["id"],
        }
        fee = await self._client.api("POST", f"/sellers/{LAMPS.id}/fees", body)
        self._say(f"Its seller is charged {format_paise(fee['total_paise'])} for the pickup, with GST.")

    async def _own_terms(self) -> None:
        self._begin_chapter("A payout explains itself")
        for payout in (await self._client.api("GET", f"/payouts?seller_id={LAMPS.id}&limit=1"))["items"]:
            day = day_of(datetime.fromisoformat(payout["created_at"]))
            self._say(
                f"{LAMPS.id} is paid weekly. On {day:%A} it gets {format_paise(payout['amount_paise'])}:"
            )
            for line in (await self._client.api("GET", f"/payouts/{payout['id']}/lines"))["items"]:
                self._say(f"{format_paise(line['amount_paise']):>12}  {line['description']}")
        self._say(f"Its reserve holds {format_paise(await self._balance(LAMPS.id, 'reserved'))}.")

    async def _chargeback(self) -> None:
        self._begin_chapter("A chargeback, lost and then won")
        payment = await self._approve(await self._pay(await self._checkout(_SHAWL)))
        self._say(f"After a sale, the seller's balance is {format_paise(await self._balance('leh-wool'))}.")
        for status in ("open", "lost", "won"):
            await self._client.control("disputes", reference=payment["id"], status=status)
            await self._client.wait()
            (dispute,) = (await self._payment(payment))["disputes"]
            self._say(
                f"With the dispute {dispute['status']}, it is {format_paise(await self._balance('leh-wool'))}."
            )

    async def _outage(self) -> None:
        self._begin_chapter("An outage")
        down = await self._primary_provider()
        await self._client.control("faults", provider=down, call="any", fault="drop_reply", rate=0.6)
        checkouts = [await self._checkout(_SHAWL) for _ in range(_BUYERS_IN_OUTAGE)]
        payments = [await self._pay(checkout) for checkout in checkouts]
        served = Counter(payment["provider"] for payment in payments if payment["next_action"])
        shares = ", ".join(f"{count} from {provider}" for provider, count in served.items())
        self._say(f"{down} loses most of its replies, and its UPI breaker is {await self._breaker(down)}.")
        self._say(f"Of {len(payments)} buyers, {served.total()} get a link: {shares}.")

        await self._client.control("faults", "DELETE")
        await self._client.wait(60)
        for _ in range(3):
            checkouts.append(await self._checkout(_SHAWL))
            payments.append(await self._pay(checkouts[-1]))
        self._say(
            f"It recovers. Three buyers go to it as probes, and the breaker is {await self._breaker(down)}."
        )
        for payment in payments:
            await self._client.control("pay", reference=payment["id"], outcome="success")
        await self._client.wait()
        paid = Counter([await self._net_paid(checkout) for checkout in checkouts])
        totals = ", ".join(f"{count} buyers paid {amount}" for amount, count in paid.items())
        self._say(f"By the aggregators' own books, {totals}.")

    async def _tax(self, payment: Json) -> None:
        self._begin_chapter("What is withheld")
        for order in (await self._client.api("GET", f"/checkouts/{payment['checkout_id']}"))["seller_orders"]:
            kept = format_paise(order["amount_paise"] - order["refunded_paise"])
            heads = ", ".join(
                f"{head} {format_paise(paise)}" for head, paise in order["withheld_paise"].items() if paise
            )
            self._say(f"From {order['seller_id']}'s {kept} of the first cart: {heads}.")
        self._say("leh-wool is an individual, and owes no TDS until the year's sales pass the threshold.")

    async def _bank_accounts(self) -> None:
        self._begin_chapter("Penny drops")
        await self._traffic.run_for(_TO_FIRST_SETTLEMENT)
        await asyncio.gather(*(self._put_account(seller.id) for seller in (LAMPS, *OTHER_SELLERS)))
        for seller_id in _SELLERS:
            await self._add_and_verify_account(seller_id)

    async def _seller_payouts(self) -> list[Json]:
        self._begin_chapter("Sellers are paid")
        orders = [order for checkout in self._checkouts for order in checkout["seller_orders"]]
        delivered = await asyncio.gather(
            *(self._client.api("POST", f"/seller-orders/{order['id']}/delivered", {}) for order in orders)
        )
        window = _between(delivered[0]["delivered_at"], delivered[0]["release_at"])
        self._say(f"{len(delivered)} orders are delivered, and their {window.days}-day return window passes.")
        for kind in ("wrong_fee", "unknown_payment", "batch_split"):  # For reconciliation to find.
            await self._client.control("differences", provider=await self._primary_provider(), kind=kind)
        return await self._payouts_within(window + _TO_NEXT_RUN)

    async def _returned_payout(self, payouts: list[Json]) -> None:
        self._begin_chapter("A payout comes back")
        if not payouts:
            self._say("None was made. `ekbaar payouts run --dry-run` says why.")
            return
        seller_id = payouts[0]["seller_id"]
        for _ in range(2):
            await self._client.control("payouts/return", reference=payouts[0]["id"], reason="account_closed")
        await self._client.wait()
        payout = await self._client.api("GET", f"/payouts/{payouts[0]['id']}")
        account = await self._client.api("GET", f"/sellers/{seller_id}/bank-account")
        owed = format_paise(await self._balance(seller_id, "payable"))
        self._say(f"{seller_id}'s account is closed. The bank sends the money back, and we are told twice.")
        self._say(
            f"The payout is {payout['status']}, the account is {account['status']}, and {owed} is owed again."
        )
        hold = await self._add_and_verify_account(seller_id)
        await self._payouts_within(hold + _TO_NEXT_RUN)

    async def _background_summary(self) -> None:
        self._begin_chapter("Meanwhile")
        traffic = self._traffic
        await traffic.run_until(datetime.now(UTC))
        await traffic.serve(3, await self._client.wait())
        for payment in traffic.paid[:1]:
            await self._client.control("disputes", reference=payment["id"], status="open")
        self._say(
            f"In these two weeks {len(OTHER_SELLERS)} other sellers had {traffic.counts['checkouts']} checkouts, with "
            f"{len(traffic.paid)} paid, {traffic.counts['declines']} declines and {traffic.counts['returns']} returns."
        )

    async def _reconciliation(self) -> None:
        self._begin_chapter("A reconciled morning")
        await self._client.control(
            "bank/lines",
            direction="debit",
            amount_paise=_BANK_CHARGE_RUPEES * 100,
            narration="A/C MAINT CHRG INCL GST",
        )
        imported = await self._client.import_statement()
        self._say(
            f"Finance imports the whole statement. Of its lines, {imported['already_known']} came on "
            f"earlier mornings, which leaves {imported['added']} new."
        )
        await self._client.api("POST", "/recon/runs")
        await self._client.wait()
        run = (await self._client.api("GET", "/recon/runs"))["items"][0]
        self._say(f"{run['matched']} settlement and bank lines are matched. These need a person:")
        for case in (await self._client.api("GET", "/cases?status=open"))["items"]:
            if case["kind"] in list(ReconCaseType):
                self._say(f"- {case['summary']}")
        ours = await self._client.api("GET", "/ledger/accounts/bank:main")
        self._say(
            f"The ledger has {format_paise(ours['balance_paise'])} at the bank, and the statement closes at "
            f"{format_paise(imported['closing_paise'])}."
        )

    async def _debit_without_order(self) -> None:
        self._begin_chapter("Debited, and no order")
        payment = await self._pay(await self._traffic.open_checkout())
        await self._client.control("pay", reference=payment["id"], outcome="returned")
        await self._client.wait()
        payment = await self._payment(payment)
        self._say(f"A buyer's bank debits them, yet the payment is {payment['status']}.")
        self._say(f"Search the console for {payment['utr'] or payment['id']} to see what support tells them.")
        for method in ("upi_intent", "card"):  # Left pending.
            await self._pay(await self._traffic.open_checkout(), method)

    async def _maker_and_checker(self) -> None:
        self._begin_chapter("It takes two")
        client = self._client
        async with signed_in(client.addresses, "maker") as maker:
            for case in (await client.api("GET", "/cases?status=open"))["items"]:
                if case["kind"] == ReconCaseType.BANK_LINE_UNKNOWN:
                    path = f"/cases/{case['id']}"
                    await maker.send(f"{path}/owner", {"owner": "maker"})
                    await maker.send(f"{path}/notes", {"text": "The branch says it is the quarterly charge."})
                    approval_id = await maker.send(
                        "/ask/adjustment",
                        {
                            "lines[0].account": "bank_charges",
                            "lines[0].debit_paise": str(_BANK_CHARGE_RUPEES),
                            "lines[1].account": "suspense",
                            "lines[1].credit_paise": str(_BANK_CHARGE_RUPEES),
                            "case_id": case["id"],
                            "reason": "Account maintenance for the quarter, as on the bank's advice.",
                        },
                    )
                    approval = await client.api("GET", f"/approvals/{approval_id}")
                    self._say(f"In the console, maker takes the bank's debit and asks: {approval['summary']}")
                    self._say(f"That is {approval['status']} until you sign in as checker and approve it.")
                    return

    async def _put_account(self, seller_id: str) -> None:
        body = {"account_number": f"{randbelow(10**14):014}", "ifsc": "HDFC0000001"}
        await self._client.api("PUT", f"/sellers/{seller_id}/bank-account", body)

    async def _add_and_verify_account(self, seller_id: str) -> timedelta:
        """Returns how long payouts to the account are held."""
        await self._put_account(seller_id)
        await self._client.wait()
        account = await self._client.api("GET", f"/sellers/{seller_id}/bank-account")
        self._say(
            f"{seller_id} gives account {account['account_number']}. "
            f'The bank calls it "{account["name_at_bank"]}": {account["status"]}.'
        )
        hold = _between(account["created_at"], account["hold_until"] or account["created_at"])
        if hold > timedelta():
            self._say(f"That is a change of account, so payouts wait {hold / timedelta(hours=1):.0f} hours.")
        return max(hold, timedelta())

    async def _payouts_within(self, span: timedelta) -> list[Json]:
        """Let this much time pass, and return the payouts that the daily run made to the scenario's sellers."""
        earlier = {payout["id"] for payout in await self._payouts()}
        await self._traffic.run_for(span)
        payouts = [payout for payout in await self._payouts() if payout["id"] not in earlier]
        for payout in payouts:
            self._say(
                f"The daily run sends {payout['seller_id']} {format_paise(payout['amount_paise'])} "
                f"by {payout['rail']}: {payout['status']}, with UTR {payout['utr']}."
            )
        return payouts

    async def _payouts(self) -> list[Json]:
        pages = [await self._client.api("GET", f"/payouts?seller_id={seller_id}") for seller_id in _SELLERS]
        return [payout for page in pages for payout in page["items"]]

    async def _checkout(self, *seller_orders: Json, **more: int) -> Json:
        body = {
            "order_id": f"DEMO-{token_hex(4).upper()}",
            "buyer": {"id": f"buyer-{token_hex(3)}", "phone": "9000000001", "email": "buyer@example.com"},
            "ship_to_state": "29",
            "seller_orders": seller_orders,
            **more,
        }
        checkout = await self._client.api("POST", "/checkouts", body)
        self._checkouts.append(checkout)
        return checkout

    async def _pay(self, checkout: Json, method: str = "upi_intent", key: str | None = None) -> Json:
        body = {"method": method, "amount_paise": checkout["amount_paise"]}
        return await self._client.api("POST", f"/checkouts/{checkout['id']}/payments", body, key)

    async def _approve(self, payment: Json) -> Json:
        await self._client.control("pay", reference=payment["id"], outcome="success")
        await self._client.wait()
        return await self._payment(payment)

    async def _payment(self, payment: Json) -> Json:
        return await self._client.api("GET", f"/payments/{payment['id']}")

    async def _balance(self, seller_id: str, stage: str = "held") -> int:
        return int((await self._client.api("GET", f"/sellers/{seller_id}/balance"))[f"{stage}_paise"])

    async def _events(self, checkout: Json) -> str:
        events = await self._client.api("GET", f"/events?checkout_id={checkout['id']}")
        return ", ".join(event["type"] for event in events["items"])

    async def _net_paid(self, checkout: Json) -> str:
        payments = (await self._client.api("GET", f"/checkouts/{checkout['id']}"))["payments"]
        references, books = {each["id"] for each in payments}, await self._client.control("books", "GET")
        charged, refunded = (
            sum(entry["amount_paise"] for entry in books[book] if entry["reference"] in references)
            for book in ("charges", "refunds")
        )
        return format_paise(charged - refunded)

    async def _upi_routes(self) -> list[Json]:
        return [
            each
            for each in (await self._client.api("GET", "/routes"))["items"]
            if each["method"] == "upi_intent"
        ]

    async def _primary_provider(self) -> str:
        return str(min(await self._upi_routes(), key=lambda route: route["priority"])["provider"])

    async def _breaker(self, provider: str) -> str:
        return next(
            str(route["breaker"]) for route in await self._upi_routes() if route["provider"] == provider
        )

    def _begin_chapter(self, title: str) -> None:
        self._chapters += 1
        self._console.print(f"\n{self._chapters}. {title}", style="bold", highlight=False)

    def _say(self, line: str) -> None:
        self._console.print(f"   {line}", markup=False, highlight=False, soft_wrap=True)


def _between(start: str, end: str) -> timedelta:
    return datetime.fromisoformat(end) - datetime.fromisoformat(start)
