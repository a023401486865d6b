"""The `/control` routes for finance: settlement reports, bank statements, and differences to plant in them."""

import asyncio
import datetime
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.clock import day_of
from ekbaar.core.errors import NotFound
from ekbaar.sandbox.bank import ACCOUNT_NUMBERS, AccountName
from ekbaar.sandbox.control_routes import control, get_fake, route
from ekbaar.sandbox.interfaces import FakeGateway, SharedState
from ekbaar.sandbox.scripted_payments import Paise
from ekbaar.sandbox.settlement.billing import CreditKind, FeeMode
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.settlement.differences import Difference
from ekbaar.sandbox.sheets import XLSX_TYPE, Row, csv_chunks, xlsx
from ekbaar.sandbox.statement import statement
from ekbaar.sandbox.wire import BadField, decode, decode_text_fields


class _Download(Struct, forbid_unknown_fields=True):
    date: datetime.date | None = None
    format: Literal["csv", "xlsx"] = "csv"
    account: AccountName | None = None


class _TopUp(Struct, forbid_unknown_fields=True):
    amount_paise: Paise


class _BillingMode(Struct, forbid_unknown_fields=True):
    provider: str
    fees: FeeMode | None = None


class _Collect(Struct, forbid_unknown_fields=True):
    provider: str
    by: Literal["bank", "settlement"] = "bank"


class _Credits(Struct, forbid_unknown_fields=True):
    provider: str
    kind: CreditKind
    amount_paise: Paise


class _NewLine(Struct, forbid_unknown_fields=True):
    direction: Literal["credit", "debit"]
    amount_paise: Paise
    narration: Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{1,200}\Z")]
    utr: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{1,30}\Z")] | None = None
    account: AccountName = "main"


class BankControls:
    def __init__(self, shared: SharedState, fakes: Mapping[str, FakeGateway]) -> None:
        self._shared = shared
        self._fakes = fakes

    def routes(self) -> list[web.RouteDef]:
        return [
            route(self._shared, "GET", "files/{owner}", self._download),
            control(self._shared, "POST", "differences", self._plant),
            control(self._shared, "POST", "billing", self._set_billing),
            control(self._shared, "POST", "billing/collect", self._collect),
            control(self._shared, "POST", "billing/credits", self._buy_credits),
            control(self._shared, "POST", "top-ups", self._top_up),
            control(self._shared, "POST", "bank/lines", self._add_line),
        ]

    async def _download(self, http: web.Request) -> web.StreamResponse:
        owner, asked = http.match_info["owner"], decode_text_fields(http.query, _Download)
        rows = self._statement(asked) if owner == "bank" else self._report(owner, asked)
        headers = {"Content-Disposition": f'attachment; filename="{owner}.{asked.format}"'}
        if asked.format == "xlsx":
            return web.Response(
                body=await asyncio.to_thread(xlsx, rows), content_type=XLSX_TYPE, headers=headers
            )
        response = web.StreamResponse(headers={**headers, "Content-Type": "text/csv; charset=utf-8"})
        await response.prepare(http)
        for chunk in csv_chunks(rows):
            await response.write(chunk)
        return response

    def _statement(self, asked: _Download) -> Iterator[Row]:
        account, today = asked.account or "main", day_of(self._shared.runtime.now())
        lines = self._shared.bank.lines(account)
        first = day_of(lines[0].at) if lines else today
        return statement(ACCOUNT_NUMBERS[account], lines, asked.date or first, asked.date or today)

    def _report(self, provider: str, asked: _Download) -> Iterator[Row]:
        if provider not in self._fakes:
            raise NotFound("file", provider)
        if asked.account is not None:
            raise BadField("account", "is only for the bank's statement")
        batches = self._shared.clearing.cycles[provider].batches.values()
        return self._fakes[provider].report([each for each in batches if asked.date in (None, each.day)])

    async def _plant(self, body: bytes) -> object:
        difference = decode(body, Difference).with_defaults()
        fake = get_fake(self._fakes, difference.provider)
        if difference.reference is not None and not fake.has_order(difference.reference):
            raise NotFound(f"{difference.provider} order with the reference", difference.reference)
        return self._shared.clearing.cycles[difference.provider].plant(difference)

    async def _set_billing(self, body: bytes) -> object:
        asked = decode(body, _BillingMode)
        billing = self._cycle(asked.provider).billing
        billing.set_mode(asked.fees or billing.now.fees)
        return billing.now

    async def _collect(self, body: bytes) -> object:
        asked = decode(body, _Collect)
        cycle = self._cycle(asked.provider)
        if asked.by == "bank":
            cycle.billing.collect(self._shared.runtime.now())
        else:
            cycle.deduct_fees_due()
        return cycle.billing.now

    async def _buy_credits(self, body: bytes) -> object:
        asked = decode(body, _Credits)
        billing = self._cycle(asked.provider).billing
        billing.buy_credits(asked.kind, asked.amount_paise, self._shared.runtime.now())
        return billing.now

    def _cycle(self, provider: str) -> Cycle:
        get_fake(self._fakes, provider)
        return self._shared.clearing.cycles[provider]

    async def _top_up(self, body: bytes) -> object:
        paise = decode(body, _TopUp).amount_paise
        bank, rails, now = self._shared.bank, self._shared.rails, self._shared.runtime.now()
        utr = rails.new_utr("NEFT")
        bank.post("main", now, -paise, f"INB/NEFT/{utr}/CASHFREE PAYOUTS/YES BANK/Wallet top up")
        bank.post("cashfree", now, paise, f"NEFT/{utr}/SANDBOX BAZAAR PRIVATE LIMITED/AXIS BANK/")
        rails.add_funds("cashfree", paise)
        return {"amount_paise": paise, "utr": utr}

    async def _add_line(self, body: bytes) -> object:
        line = decode(body, _NewLine)
        paise = line.amount_paise if line.direction == "credit" else -line.amount_paise
        # This bank has no column for the UTR.
        if line.utr is not None and line.utr not in line.narration:
            line.narration = f"{'IMPS/P2A' if line.utr.isdecimal() else 'NEFT'}/{line.utr}/{line.narration}"
        self._shared.bank.post(line.account, self._shared.runtime.now(), paise, line.narration)
        return line
