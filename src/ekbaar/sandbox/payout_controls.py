"""The `/control` routes for payouts, payees' accounts, funds and fees."""

from collections.abc import Mapping

from aiohttp import web

from ekbaar.core.errors import NotFound
from ekbaar.sandbox.control_routes import control, deliver_webhooks, get_fake
from ekbaar.sandbox.interfaces import FakeGateway, SharedState
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.scripted_payments import ScriptedAction
from ekbaar.sandbox.scripted_payouts import Funds, PayeeAccount, PayoutMode, ReturnPayout, SettlePayout
from ekbaar.sandbox.tariffs import ChangeTariff
from ekbaar.sandbox.wire import decode


class PayoutControls:
    def __init__(self, shared: SharedState, fakes: Mapping[str, FakeGateway]) -> None:
        self._shared = shared
        self._fakes = fakes

    def routes(self) -> list[web.RouteDef]:
        return [
            control(self._shared, "POST", "payouts/mode", self._set_mode),
            control(self._shared, "POST", "payouts/settle", self._settle),
            control(self._shared, "POST", "payouts/return", self._return),
            control(self._shared, "POST", "payouts/revive", self._revive),
            control(self._shared, "GET", "payouts", self._list),
            control(self._shared, "POST", "bank-accounts", self._describe_account),
            control(self._shared, "POST", "funds", self._set_funds),
            control(self._shared, "POST", "fees", self._change_tariff),
        ]

    async def _set_mode(self, body: bytes) -> object:
        mode = decode(body, PayoutMode)
        get_fake(self._fakes, mode.provider)
        self._shared.faults.set_payout_mode(mode)
        return mode

    async def _settle(self, body: bytes) -> object:
        action = decode(body, SettlePayout)
        transfer = self._transfer(action)
        self._shared.rails.settle(transfer, action)
        return await self._deliver_webhooks(action, transfer)

    async def _return(self, body: bytes) -> object:
        action = decode(body, ReturnPayout)
        transfer = self._transfer(action)
        self._shared.rails.send_back(transfer, action)
        return await self._deliver_webhooks(action, transfer)

    async def _revive(self, body: bytes) -> object:
        action = decode(body, ScriptedAction)
        transfer = self._transfer(action)
        self._shared.rails.revive(transfer)
        return await self._deliver_webhooks(action, transfer)

    async def _list(self, body: bytes) -> object:
        shown = ("reference", "amount_paise", "status", "was_revived", "created_at")
        return {
            "items": [
                {"provider": each.source.provider, "account_number": each.payee.account_number}
                | {name: getattr(each, name) for name in shown}
                for each in self._shared.rails.transfers.values()
            ]
        }

    async def _describe_account(self, body: bytes) -> object:
        account = decode(body, PayeeAccount)
        self._shared.rails.describe_account(account)
        return account

    async def _set_funds(self, body: bytes) -> object:
        funds = decode(body, Funds)
        get_fake(self._fakes, funds.provider)
        self._shared.rails.set_funds(funds.provider, funds.amount_paise)
        return funds

    async def _change_tariff(self, body: bytes) -> object:
        change = decode(body, ChangeTariff)
        get_fake(self._fakes, change.provider)
        return self._shared.tariffs.change(change)

    def _transfer(self, action: ScriptedAction) -> Transfer:
        transfers = self._shared.rails.by_reference[action.reference]
        if not transfers or transfers[-1].source.provider not in self._fakes:
            raise NotFound("payout with the reference", action.reference)
        return transfers[-1]

    async def _deliver_webhooks(self, action: ScriptedAction, transfer: Transfer) -> object:
        provider = transfer.source.provider
        return await deliver_webhooks(
            self._shared, action, provider, self._fakes[provider].payouts.emit(transfer)
        )
