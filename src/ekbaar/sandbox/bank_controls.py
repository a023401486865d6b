"""The `/control` routes for finance: settlement reports, bank statements, and differences to plant in them."""

import asyncio
import datetime
from collections.abc import Iterator
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.clock import day_of
from ekbaar.core.errors import NotFound
from ekbaar.sandbox.bank import AccountName
from ekbaar.sandbox.control_routes import ControlRoutes
from ekbaar.sandbox.scripted_payments import Paise
from ekbaar.sandbox.settlement.billing import CreditKind, FeeMode
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.settlement.differences import Difference
from ekbaar.sandbox.sheets import XLSX_TYPE, Row, csv_chunks, xlsx
from ekbaar.sandbox.wire import BadField, decode_text_fields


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


class BankControls(ControlRoutes):
    def routes(self) -> list[web.RouteDef]:
        return [
            self.route("GET", "files/{owner}", self._download),
            self.post("differences", Difference, self._plant),
            self.post("billing", _BillingMode, self._set_billing),
            self.post("billing/collect", _Collect, self._collect),
            self.post("billing/credits", _Credits, self._buy_credits),
            self.post("top-ups", _TopUp, self._top_up),
            self.post("bank/lines", _NewLine, self._add_line),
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
        return self.shared.bank.statement(
            asked.account or "main", asked.date, day_of(self.shared.runtime.now())
        )

    def _report(self, provider: str, asked: _Download) -> Iterator[Row]:
        if provider not in self.fakes:
            raise NotFound("file", provider)
        if asked.account is not None:
            raise BadField("account", "is only for the bank's statement")
        batches = self.shared.cycles[provider].batches.values()
        return self.fakes[provider].report([each for each in batches if asked.date in (None, each.day)])

    async def _plant(self, difference: Difference) -> object:
        difference = difference.with_defaults()
        fake = self.get_fake(difference.provider)
        if difference.reference is not None and not fake.has_order(difference.reference):
            raise NotFound(f"{difference.provider} order with the reference", difference.reference)
        return self.shared.cycles[difference.provider].plant(difference)

    async def _set_billing(self, asked: _BillingMode) -> object:
        billing = self._cycle(asked.provider).billing
        billing.set_mode(asked.fees or billing.now.fees)
        return billing.now

    async def _collect(self, asked: _Collect) -> object:
        cycle = self._cycle(asked.provider)
        if asked.by == "bank":
            cycle.billing.collect(self.shared.runtime.now())
        else:
            cycle.deduct_fees_due()
        return cycle.billing.now

    async def _buy_credits(self, asked: _Credits) -> object:
        billing = self._cycle(asked.provider).billing
        billing.buy_credits(asked.kind, asked.amount_paise, self.shared.runtime.now())
        return billing.now

    def _cycle(self, provider: str) -> Cycle:
        self.get_fake(provider)
        return self.shared.cycles[provider]

    async def _top_up(self, top_up: _TopUp) -> object:
        paise = top_up.amount_paise
        bank, rails, now = self.shared.bank, self.shared.rails, self.shared.runtime.now()
        utr = rails.new_utr("NEFT")
        bank.post("main", now, -paise, f"INB/NEFT/{utr}/CASHFREE PAYOUTS/YES BANK/Wallet top up")
        bank.post("cashfree", now, paise, f"NEFT/{utr}/SANDBOX BAZAAR PRIVATE LIMITED/AXIS BANK/")
        rails.add_funds("cashfree", paise)
        return {"amount_paise": paise, "utr": utr}

    async def _add_line(self, line: _NewLine) -> object:
        paise = line.amount_paise if line.direction == "credit" else -line.amount_paise
        # This bank has no column for the UTR.
        if line.utr is not None and line.utr not in line.narration:
            line.narration = f"{'IMPS/P2A' if line.utr.isdecimal() else 'NEFT'}/{line.utr}/{line.narration}"
        self.shared.bank.post(line.account, self.shared.runtime.now(), paise, line.narration)
        return line
