"""The `/control` routes for payouts, payees' accounts, funds and fees."""

from aiohttp import web

from ekbaar.core.errors import NotFound
from ekbaar.sandbox.control_routes import ControlRoutes
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.scripted_payments import ScriptedAction
from ekbaar.sandbox.scripted_payouts import Funds, PayeeAccount, PayoutMode, ReturnPayout, SettlePayout
from ekbaar.sandbox.tariffs import ChangeTariff


class PayoutControls(ControlRoutes):
    def routes(self) -> list[web.RouteDef]:
        return [
            self.post("payouts/mode", PayoutMode, self._set_mode),
            self.post("payouts/settle", SettlePayout, self._settle),
            self.post("payouts/return", ReturnPayout, self._return),
            self.post("payouts/revive", ScriptedAction, self._revive),
            self.json_route("GET", "payouts", self._list),
            self.post("bank-accounts", PayeeAccount, self._describe_account),
            self.post("funds", Funds, self._set_funds),
            self.post("fees", ChangeTariff, self._change_tariff),
        ]

    async def _set_mode(self, mode: PayoutMode) -> object:
        self.get_fake(mode.provider)
        self.shared.faults.set_payout_mode(mode)
        return mode

    async def _settle(self, action: SettlePayout) -> object:
        transfer = self._transfer(action)
        self.shared.rails.settle(transfer, action)
        return await self._deliver_webhooks(action, transfer)

    async def _return(self, action: ReturnPayout) -> object:
        transfer = self._transfer(action)
        self.shared.rails.send_back(transfer, action)
        return await self._deliver_webhooks(action, transfer)

    async def _revive(self, action: ScriptedAction) -> object:
        transfer = self._transfer(action)
        self.shared.rails.revive(transfer)
        return await self._deliver_webhooks(action, transfer)

    async def _list(self, body: bytes) -> object:
        shown = ("reference", "amount_paise", "status", "was_revived", "created_at")
        return {
            "items": [
                {"provider": each.source.provider, "account_number": each.payee.account_number}
                | {name: getattr(each, name) for name in shown}
                for each in self.shared.rails.transfers.values()
            ]
        }

    async def _describe_account(self, account: PayeeAccount) -> object:
        self.shared.rails.describe_account(account)
        return account

    async def _set_funds(self, funds: Funds) -> object:
        self.get_fake(funds.provider)
        self.shared.rails.set_funds(funds.provider, funds.amount_paise)
        return funds

    async def _change_tariff(self, change: ChangeTariff) -> object:
        self.get_fake(change.provider)
        return self.shared.tariffs.change(change)

    def _transfer(self, action: ScriptedAction) -> Transfer:
        transfers = self.shared.rails.by_reference[action.reference]
        if not transfers or transfers[-1].source.provider not in self.fakes:
            raise NotFound("payout with the reference", action.reference)
        return transfers[-1]

    async def _deliver_webhooks(self, action: ScriptedAction, transfer: Transfer) -> object:
        provider = transfer.source.provider
        return await self.deliver_webhooks(action, provider, self.fakes[provider].payouts.emit(transfer))
