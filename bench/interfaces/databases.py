"""Makes the dev folders that are measured, and opens one."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from pydantic import SecretStr

from bench.interfaces.copies import multiply
from bench.interfaces.seed import LARGEST_SELLER, Trade, phone_of, start_time
from bench.rig import SERVER_SETTINGS, expect, progress_note
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.clock import SystemClock
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.folder import DevFolder, with_notifier
from ekbaar.devkit.stack.running import Stack, dev_stack, running_stack
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder
from ekbaar.infra.db.pool import Database, open_database

# Of each kind, one that is far from both ends of its table, and has the most to show.
_EXAMPLES = {
    "checkout payment refund order utr": """
        SELECT checkouts.id, payment_id, refunds.id, order_id, utr FROM refunds
        JOIN checkouts ON checkouts.id = checkout_id JOIN charges USING (checkout_id) ORDER BY refunds.id
    """,
    "seller payout run payout_utr": "SELECT seller_id, id, run_id, utr FROM payouts WHERE status = 'PAID' ORDER BY id",
    "line": "SELECT id FROM seller_orders WHERE released_paise > 0 ORDER BY id",
    "fee": "SELECT id FROM seller_fees ORDER BY id",
    "dispute": "SELECT id FROM disputes ORDER BY id",
    "case": "SELECT id FROM cases WHERE closed_at IS NULL AND kind = 'bank_line_unknown' ORDER BY id",
    "event": "SELECT event_id FROM event_positions ORDER BY position",
    "webhook": "SELECT id FROM inbox ORDER BY id",
    "batch": "SELECT number::text FROM batches ORDER BY number",
    "bank_line": "SELECT id::text FROM bank_lines ORDER BY id",
    "journal": "SELECT id::text FROM journals WHERE kind = 'fees' ORDER BY id",
    "closing_paise": "SELECT closing_paise::text FROM statements ORDER BY last_day DESC, source_file_id DESC LIMIT 1",
    "file": "SELECT source_file_id FROM statements ORDER BY 1",
    "month": "SELECT to_char(min(ist_day(created_at)), 'YYYY-MM') FROM checkouts",
    "day": "SELECT ist_day(created_at)::text FROM checkouts ORDER BY id",
}


async def make_seed(path: Path, payments: int, sellers: int, seed: int) -> dict[str, str]:
    """Returns the ids that the calls are to name."""
    progress_note(f"Trading: {payments:,} payments to {sellers:,} sellers.")
    settings = Settings(data_dir=path, audit_nightly=False, reconcile_daily=False)
    async with (
        dev_stack(settings, 0, SystemClock().now() - start_time()) as stack,
        aiohttp.ClientSession() as session,
        open_database(stack.addresses.database_url) as database,
        database.connection() as connection,
    ):
        await Trade(Client(session, stack.addresses), sellers, seed).play(payments)
        examples = {
            "largest": LARGEST_SELLER.id,
            "phone": phone_of(payments // 2),
            "email": f"{payments // 2}@example.com",
        }
        for names, query in _EXAMPLES.items():
            rows = await connection.fetch(query)
            examples |= dict(zip(names.split(), rows[len(rows) // 2], strict=True))
        for name, value in (SERVER_SETTINGS | {"shared_preload_libraries": "pg_stat_statements"}).items():
            await connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
    return examples


async def make_copies(seed: Path, path: Path, copies: int) -> None:
    progress_note(f"Making {copies:,} copies of that trade.")
    await asyncio.to_thread(
        subprocess.check_call, ["cp", "-pR", str(seed), str(path)]
    )  # which keeps the owners
    state = DevFolder(path).read_state()
    assert state is not None
    with EmbeddedCluster(cluster_folder(path)) as cluster:
        vault = Vault([SecretStr(state.encryption_key)])
        await asyncio.to_thread(multiply, cluster.url, vault, copies, LARGEST_SELLER.id)
        async with open_database(cluster.url, bulk=True) as database:
            await _vacuum(database)
            progress_note("Sealing, summing and auditing them.")
            async with open_stack(path) as stack:
                await stack.time.finish_work()
            faults = [fault for result in await audit(database) for fault in result.faults]
            expect("The audit's faults", faults[:10], [])
            await _vacuum(database)


@asynccontextmanager
async def open_stack(path: Path) -> AsyncIterator[Stack]:
    """Its worker runs only when it is asked to, so that what the database reads is read for the call."""
    settings = with_notifier(Settings(data_dir=path, audit_nightly=False, reconcile_daily=False))
    with EmbeddedCluster(cluster_folder(path)) as cluster:
        async with running_stack(
            DevFolder(path), cluster.url, settings, with_logins=True, catching_up=True, is_working=False
        ) as stack:
            yield stack


async def _vacuum(database: Database) -> None:
    async with database.connection() as connection:
        await connection.execute("VACUUM ANALYZE")
