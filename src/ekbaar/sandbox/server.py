"""Serves the fakes and the control routes on one loopback port, and runs their timers and webhooks."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from aiohttp import web

from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.aggregators import AGGREGATORS, SAMPLE_ACCOUNTS
from ekbaar.sandbox.bank_controls import BankControls
from ekbaar.sandbox.bulk_files import BulkFiles
from ekbaar.sandbox.buyer_controls import BuyerControls
from ekbaar.sandbox.control_routes import AdvanceClock
from ekbaar.sandbox.controls import Controls
from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.network import Network
from ekbaar.sandbox.payout_controls import PayoutControls
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.sms_gateway import SmsGateway
from ekbaar.sandbox.webhooks import payout_channel

# The controls ask for no key, so they are offered to this machine alone.
_HOST = "127.0.0.1"
# Above the largest piece of evidence that any fake takes, so that the fake is the one to refuse it.
_MAX_BODY_BYTES = 64 * 1024 * 1024
# The clock may jump, so it is polled instead of sleeping until something is due.
_TICK_SECONDS = 0.2
# A call that is still open at shutdown is hanging on purpose.
_SHUTDOWN_SECONDS = 0.01
_BACKLOG = 2048


class Sandbox:
    def __init__(
        self,
        *,
        runtime: Runtime,
        webhook_url: str,
        state_file: Path | None = None,
        accounts: Mapping[str, Account] = SAMPLE_ACCOUNTS,
        advance_clock: AdvanceClock | None = None,
    ) -> None:
        if unknown := accounts.keys() - AGGREGATORS.keys():
            raise SetupError(f"The sandbox cannot play {', '.join(sorted(unknown))}.")
        self._shared = shared = SharedState(runtime, state_file, webhook_url)
        self.webhooks = shared.webhooks
        self.fakes = {name: AGGREGATORS[name].create_fake(shared, each) for name, each in accounts.items()}

        network = Network(shared)
        self._routes: list[web.RouteDef] = []
        for controls in Controls, BuyerControls, PayoutControls, BankControls, BulkFiles, SmsGateway:
            self._routes += controls(shared, self.fakes, network, advance_clock).routes()
        for name, fake in self.fakes.items():
            # The gateway's come last, because they end with the one for any unknown path.
            self._routes += network.routes(name, fake.payouts) + network.routes(name, fake)
            self.webhooks.delivery_policy[name] = fake.delivery_policy
            self.webhooks.delivery_policy[payout_channel(name)] = fake.payouts.delivery_policy

        self._running: tuple[web.AppRunner, asyncio.Task[None]] | None = None
        self.url = ""

    @property
    def webhook_url(self) -> str:
        """Each aggregator's webhooks go to its name under this."""
        return self.webhooks.url

    @webhook_url.setter
    def webhook_url(self, url: str) -> None:
        self.webhooks.url = url

    async def start(self, port: int = 0, *, ticking: bool = True) -> str:
        """If it is not `ticking`, its owner must call `run_due`."""
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.add_routes(self._routes)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, _HOST, port, backlog=_BACKLOG).start()
        except OSError:
            await runner.cleanup()
            raise
        self.webhooks.start()
        self._running = runner, asyncio.create_task(self._tick(ticking))
        self.url = f"http://{_HOST}:{runner.addresses[0][1]}"
        return self.url

    async def stop(self) -> None:
        if self._running is None:
            return
        (runner, ticker), self._running = self._running, None
        ticker.cancel()
        await runner.cleanup()
        await self.webhooks.stop()
        await asyncio.wait([ticker])
        self._shared.store.close()

    @contextmanager
    def faults_suspended(self) -> Iterator[None]:
        """No fault is injected or used up meanwhile."""
        self._shared.faults.are_suspended = True
        try:
            yield
        finally:
            self._shared.faults.are_suspended = False

    def next_due(self) -> datetime | None:
        times = [self.webhooks.next_due(), self._shared.next_settlement()]
        times += [fake.next_due() for fake in self.fakes.values()]
        return min(filter(None, times), default=None)

    async def run_due(self) -> int:
        """Run what is due, and wait for every webhook in flight. Zero means that it was already idle."""
        done = self._begin_due()
        deliveries = list(self.webhooks.in_flight)
        if deliveries:
            await asyncio.wait(deliveries)
        return done + len(deliveries)

    def _begin_due(self) -> int:
        done = self._shared.settle_due() + sum(fake.run_due() for fake in self.fakes.values())
        self.webhooks.commit()
        self.webhooks.retry_due()
        return done

    async def _tick(self, ticking: bool) -> None:
        while ticking:
            await asyncio.sleep(_TICK_SECONDS)
            self._begin_due()
