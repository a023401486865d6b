"""The `/control` calls with which a user plays payees' banks, and sets what payouts cost."""

from collections.abc import Mapping

from aiohttp import web

from ekbaar.core.errors import NotFound
from ekbaar.sandbox.control_routes import control, tell, twin_named
from ekbaar.sandbox.interfaces import Stage, Twin
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.scripted_payments import Cue
from ekbaar.sandbox.scripted_payouts import Funds, PayeeAccount, PayoutMode, ReturnPayout, SettlePayout
from ekbaar.sandbox.tariffs import ChangeTariff
from ekbaar.sandbox.wire import decode


class PayoutControls:
    def __init__(self, stage: Stage, twins: Mapping[str, Twin]) -> None:
        self._stage = stage
        self._twins = twins

    def routes(self) -> list[web.RouteDef]:
        return [
            control(self._stage, "POST", "payouts/mode", self._set_mode),
            control(self._stage, "POST", "payouts/settle", self._settle),
            control(self._stage, "POST", "payouts/return", self._return),
            control(self._stage, "POST", "payouts/revive", self._revive),
            control(self._stage, "GET", "payouts", self._list),
            control(self._stage, "POST", "bank-accounts", self._describe_account),
            control(self._stage, "POST", "funds", self._set_funds),
            control(self._stage, "POST", "fees", self._change_tariff),
        ]

    async def _set_mode(self, body: bytes) -> object:
        mode = decode(body, PayoutMode)
        twin_named(self._twins, mode.provider)
        self._stage.faults.set_payout_mode(mode)
        return mode

    async def _settle(self, body: bytes) -> object:
        cue = decode(body, SettlePayout)
        transfer = self._transfer(cue)
        self._stage.rails.settle(transfer, cue)
        return await self._tell(cue, transfer)

    async def _return(self, body: bytes) -> object:
        cue = decode(body, ReturnPayout)
        transfer = self._transfer(cue)
        self._stage.rails.send_back(transfer, cue)
        return await self._tell(cue, transfer)

    async def _revive(self, body: bytes) -> object:
        cue = decode(body, Cue)
        transfer = self._transfer(cue)
        self._stage.rails.revive(transfer)
        return await self._tell(cue, transfer)

    async def _list(self, body: bytes) -> object:
        shown = ("reference", "amount_paise", "status", "was_revived", "created_at")
        return {
            "items": [
                {"provider": each.payer.provider, "account_number": each.payee.account_number}
                | {name: getattr(each, name) for name in shown}
                for each in self._stage.rails.transfers.values()
            ]
        }

    async def _describe_account(self, body: bytes) -> object:
        account = decode(body, PayeeAccount)
        self._stage.rails.describe_account(account)
        return account

    async def _set_funds(self, body: bytes) -> object:
        funds = decode(body, Funds)
        twin_named(self._twins, funds.provider)
        self._stage.rails.set_funds(funds.provider, funds.amount_paise)
        return funds

    async def _change_tariff(self, body: bytes) -> object:
        change = decode(body, ChangeTariff)
        twin_named(self._twins, change.provider)
        return self._stage.tariffs.change(change)

    def _transfer(self, cue: Cue) -> Transfer:
        transfers = self._stage.rails.by_reference[cue.reference]
        if not transfers or transfers[-1].payer.provider not in self._twins:
            raise NotFound("payout with the reference", cue.reference)
        return transfers[-1]

    async def _tell(self, cue: Cue, transfer: Transfer) -> object:
        provider = transfer.payer.provider
        return await tell(self._stage, cue, provider, self._twins[provider].payouts.announce(transfer))
