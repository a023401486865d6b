"""A market whose database can be restored to an earlier state, while the sandbox keeps all of its own."""

import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.pool import open_database
from tests.backoffice.recon.conftest import Finance
from tests.market import MINUTE, Market, waive_taxes
from tests.schema_pool import connected, restore_sql

ACCOUNTS = {"silks": "001111111111", "wool": "002222222222"}


class RestorableMarket(Market):
    """`stop` and `start` are those of every server and worker. Delivery releases money at once."""

    def __init__(self, session, folder, url, only=None):
        super().__init__(session, None, None)
        self.folder, self.url, self._only, self._running = DevFolder(folder), url, only, AsyncExitStack()

    async def start(self):
        def adjust(settings):
            kept = {
                section: {
                    name: each
                    for name, each in getattr(settings, section).items()
                    if self._only in (None, name)
                }
                for section in ("providers", "payout_providers")
            }
            return settings.model_copy(update=kept)

        settings = Settings(
            database_connections=4,
            reconcile_daily=False,
            audit_nightly=False,
            return_window_days=0,
            payout_terms={"minimum_paise": 0},
        )
        self.database = await self._running.enter_async_context(open_database(self.url))
        self.stack = await self._running.enter_async_context(
            running_stack(self.folder, self.url, settings, adjust=adjust)
        )
        self.addresses = self.stack.addresses

    async def stop(self):
        await self._running.aclose()

    @asynccontextmanager
    async def trading(self, *, in_june=True):
        try:
            await self.start()
            await waive_taxes(self.database)
            if in_june:
                await Finance(self).begin()
            await self.add_sellers()
            for seller_id, number in ACCOUNTS.items():
                await self.add_bank_account(seller_id, number)
            yield self
        finally:
            await self.stop()

    async def back_up(self):
        await self.wait()
        async with connected(self.url) as connection, connection.transaction(isolation="repeatable_read"):
            return await restore_sql(connection)

    async def restore(self, backup, *, down_seconds=0, with_witness=True):
        """The rows go back as a dump would put them, and nobody runs any command."""
        await self.wait()
        await self.stop()
        if not with_witness:
            shutil.rmtree(self.folder.path / "witness")
        clock = self.folder.clock()
        clock.move_to(clock.now() + timedelta(seconds=down_seconds))
        await self.restore_while_stopped(backup)

    async def restore_while_stopped(self, backup):
        async with connected(self.url) as connection:
            await connection.execute(backup)
        await self.start()

    async def recover(self):
        """Long enough for a search that meets no error, and for a frozen run to be retried."""
        await self.wait()
        await self.skip(6)
        await self.skip(MINUTE + 1)

    async def recover_and_lift(self, **answers):
        await self.recover()
        assert await self.stage() == "waiting"
        await self.approved("lift_freeze", **answers)
        await self.recover()

    async def status(self):
        return await self.stack.services.recovery.freezes.status()

    async def stage(self):
        freeze = (await self.status()).freeze
        return freeze and freeze.stage

    async def received(self):
        """By the banks' own books: each payout, by seller or else by account number."""
        names = {number: seller_id for seller_id, number in ACCOUNTS.items()}
        payouts = (await self.control("books", "GET"))["payouts"]
        return sorted(
            (names.get(each["account_number"], each["account_number"]), each["amount_paise"])
            for each in payouts
        )

    async def reconciled(self):
        """The differences that reconciliation finds, once everything has been settled."""
        finance = Finance(self)
        await finance.pass_working_days(4)
        for account in {
            "main",
            *(each.bank_account for each in self.stack.services.settings.payout_providers.values()),
        }:
            await finance.fetch("bank", account=account)
        run = await finance.run()
        assert run.matched
        return await finance.found()
