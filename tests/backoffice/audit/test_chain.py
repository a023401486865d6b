"""The hash chain. The service's role writes and seals, and the owner, a superuser, does the damage."""

from datetime import UTC, datetime

import pytest

from ekbaar.backoffice.audit import ledger, sealing, tampering
from ekbaar.backoffice.audit.chain import SEAL_HASH, SEALED_TABLES, ChainHead, read_head
from ekbaar.backoffice.audit.sealing import Sealer
from ekbaar.core.errors import Invalid
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.ledger.balances import balance_compaction_task, read_balances, rebuild_cache
from ekbaar.ledger.journals import Journal, credit, debit, post
from tests.backoffice.audit.faults import find_faults

NOON = datetime(2027, 3, 31, 6, 30, tzinfo=UTC)
WITHOUT_TRIGGERS = """
    SET LOCAL session_replication_role = replica;
    ALTER TABLE trail DISABLE TRIGGER append_only; {}; ALTER TABLE trail ENABLE ALWAYS TRIGGER append_only
"""


def about(words):
    return [each for each in tampering.INVARIANTS if words in each.claim]


class Books:
    def __init__(self, owner, service):
        self.owner, self.service, self.sealer = owner, service, Sealer(service, Runtime())

    async def post(self, *keys, connection=None):
        """Returns the id of the first."""
        if connection is None:
            async with self.service.transaction() as connection:
                return await self.post(*keys, connection=connection)
        lines = (debit("promotions", 500), credit("commission", 500))
        at = {"occurred_at": NOON, "recorded_at": NOON}
        await post(connection, [Journal(key=key, kind="x", cause_id=key, lines=lines, **at) for key in keys])
        return await connection.fetchval("SELECT id FROM journals WHERE key = $1", keys[0])

    async def roll_back_an_id(self):
        async with self.service.connection() as connection:
            await connection.execute("BEGIN")
            lost = await self.post("lost", connection=connection)
            await connection.execute("ROLLBACK")
        return lost

    async def sql(self, statement):
        async with self.owner.transaction() as connection:
            await connection.execute(statement)

    async def value(self, query):
        async with self.owner.connection() as connection:
            return await connection.fetchval(query)

    async def faults(self, damage="", heads=(), invariants=None, with_guards=False):
        """What the audit would say after the damage, which is then undone."""
        async with self.owner.connection() as connection:
            await connection.execute(f"BEGIN; {damage}")
            if invariants is None:
                invariants, with_guards = tampering.INVARIANTS, True
            invariants = [*invariants, *map(tampering.contains_head, heads)]
            faults = await find_faults(connection, invariants)
            faults += (await tampering.check_guards(connection)).faults if with_guards else []
            await connection.execute("ROLLBACK")
        return sorted(faults)


@pytest.fixture
async def books(database, database_url):
    async with open_database(service_url(database_url)) as service:
        yield Books(database, service)


def forged(journal_id, *, is_listed=False):
    """A balanced journal, inserted with every trigger on."""
    listing = f"INSERT INTO unsealed VALUES ('journals', {journal_id}, 1, '{{[{journal_id},{journal_id}]}}')"
    return f"""
        WITH new AS (
            INSERT INTO journals (id, key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
            OVERRIDING SYSTEM VALUE VALUES ({journal_id}, 'forged', 'x', 'x', now(), now(), now(), 2)
            RETURNING id, posted_at
        )
        INSERT INTO entries SELECT id, posted_at, 300 - 200 * n, n, 'commission' FROM new, generate_series(1, 2) AS n;
        {listing if is_listed else ""}
    """


async def test_a_change_to_any_column_of_a_sealed_row_is_named(books):
    first = await books.post("a", "b", "c")
    await books.sql("INSERT INTO operators VALUES ('asha', 'support', now())")
    entry = await books.value("SELECT max(id) FROM trail")
    await books.sealer.seal()
    assert await books.faults() == []

    others = {"text": "'other'", "timestamp with time zone": "'2001-01-01'", "jsonb": "'{}'"}
    journal, trail = f"journal #{first + 1} (", f"trail entry #{entry} ("
    for table, row, named in [
        ("journals", f"id = {first + 1}", journal),
        ("entries", f"journal_id = {first + 1} AND line = 2", journal),
        ("trail", f"id = {entry}", trail),
    ]:
        columns = await books.value(
            f"""
            SELECT array_agg((attname, atttypid::regtype::text)) FROM pg_attribute
            WHERE attrelid = '{table}'::regclass AND attnum > 0 AND attidentity = ''
            """
        )
        for column, kind in columns:
            damage = f"UPDATE {table} SET {column} = {others.get(kind, f'{column} + 1000')} WHERE {row}"
            (fault,) = await books.faults(
                WITHOUT_TRIGGERS.format(damage), invariants=about("changed or removed")
            )
            assert (fault.startswith(named), "was changed after seal" in fault) == (True, True), damage


async def test_a_row_that_is_removed_or_inserted_is_named(books):
    first, gap, last = await books.post("a", "b"), await books.roll_back_an_id(), await books.post("c")
    await books.sealer.seal()
    waiting = await books.post("d")
    entry = await books.value("SELECT max(id) FROM trail")
    remove = "DELETE FROM entries WHERE journal_id = {0}; DELETE FROM journals WHERE id = {0}"
    inserted = "journal #{} (forged) was inserted, and not by Ekbaar"

    for damage, fault in {
        WITHOUT_TRIGGERS.format(remove.format(first)): f"journal #{first} was removed after seal 1",
        WITHOUT_TRIGGERS.format(remove.format(last)): f"journal #{last} was removed after seal 1",
        WITHOUT_TRIGGERS.format(
            remove.format(waiting)
        ): f"journal #{waiting} was removed before it was sealed",
        WITHOUT_TRIGGERS.format(
            f"DELETE FROM trail WHERE id = {entry}"
        ): f"trail entry #{entry} was removed after seal 2",
        WITHOUT_TRIGGERS.format(
            f"INSERT INTO entries VALUES ({last}, now(), 1, 3, 'commission')"
        ): f"journal #{last} (c) was changed after seal 1",
        **{forged(each): inserted.format(each) for each in (gap, waiting + 1, -(2**63), 2**63 - 1)},
        f"""
        INSERT INTO seals SELECT seal.*, {SEAL_HASH} FROM (
            SELECT 3::bigint, 'journals'::text, '{{}}'::int8multirange, ''::bytea, 0::bigint, now()
        ) AS seal (number, subject, ids, digests, final_through, made_at),
            (SELECT hash AS hash_before FROM seals WHERE number = 2) AS last
        """: "seal 3 reopens the sealed past",
        forged(gap, is_listed=True): f"journal #{gap} (forged) was inserted into the sealed past",
        "INSERT INTO trail OVERRIDING SYSTEM VALUE VALUES (99999999, now(), 'asha', 'x', 'sellers', 'wool')": (
            "trail entry #99999999 (sellers wool) was inserted, and not by Ekbaar"
        ),
    }.items():
        assert await books.faults(damage) == [fault]

    await books.sql(forged(gap, is_listed=True))
    await books.sealer.seal()
    assert await books.faults() == [f"journal #{gap} (forged) was inserted into the sealed past"]


async def test_a_forged_id_far_ahead_does_not_make_real_journals_look_late(books):
    await books.sql(forged(10**15))
    for key in "ab":
        await books.post(key)
        await books.sealer.seal()
    assert await books.faults() == [f"journal #{10**15} (forged) was inserted, and not by Ekbaar"]


async def test_a_long_transaction_delays_no_seal_and_raises_no_alarm(books):
    async with books.service.transaction() as payout_run:
        early = await books.post("slow", connection=payout_run)
        gap, quick = await books.roll_back_an_id(), await books.post("quick")
        for _ in range(3):
            await books.sealer.seal()
        rename = WITHOUT_TRIGGERS.split(";")[0] + "; UPDATE journals SET kind = 'y' WHERE key = '{}'"
        assert await books.faults(rename.format("quick")) == [
            f"journal #{quick} (quick) was changed after seal 1"
        ]
    assert await books.faults() == []

    # Traffic never pauses, so there is a writer at every poll. Gaps still become final.
    async with books.service.transaction() as capture:
        await books.post("next", connection=capture)
        await books.sealer.seal()
        assert await books.faults() == []
        assert await books.faults(rename.format("slow")) == [
            f"journal #{early} (slow) was changed after seal 3"
        ]
        assert await books.faults(forged(gap, is_listed=True)) == [
            f"journal #{gap} (forged) was inserted into the sealed past"
        ]


async def test_a_transaction_that_posts_nothing_keeps_no_gap_open(books, cluster):
    async with (
        open_database(cluster.url.removesuffix("ekbaar") + "postgres") as other_database,
        other_database.transaction() as unrelated,
        books.owner.transaction() as report,
    ):
        await unrelated.execute("SELECT pg_current_xact_id()")
        await report.execute("SELECT pg_current_xact_id(), count(*) FROM journals")
        gap, _ = await books.roll_back_an_id(), await books.post("a")
        await books.sealer.seal()
        assert len(await books.faults(forged(gap, is_listed=True))) == 1


async def test_a_backlog_is_sealed_in_parts_and_none_of_it_looks_late(books, monkeypatch):
    monkeypatch.setattr(sealing, "_ROWS_AT_ONCE", 100)
    await books.post(*map(str, range(2100)))
    rounds = 0
    while await books.sealer.seal():
        rounds += 1
        assert await books.faults(invariants=about("slipped in") + about("follows from")) == []
    assert rounds >= 2
    assert await books.value("SELECT sum(length(digests)) FROM seals WHERE subject = 'journals'") == 2100 * 16
    assert await books.value("SELECT count(*) FROM unsealed") == 0


async def test_a_chain_that_is_rewritten_or_shortened_is_found_by_a_head_kept_elsewhere(books, logs):
    for key in "abc":
        last = await books.post(key)
        await books.sealer.seal()
    head = await read_head(books.service)
    assert (head.number, ChainHead.parse(str(head))) == (4, head)
    assert await books.faults(heads=[head, ChainHead.parse(logs[0]["head"])]) == []

    redigest = f"""
        UPDATE journals SET kind = 'y' WHERE key = 'b';
        UPDATE seals SET digests = {SEALED_TABLES[0].joined_digests("ids")} WHERE number = 3
    """
    relink = f"""
        UPDATE seals SET hash = {SEAL_HASH} FROM (SELECT hash FROM seals WHERE number = {{0}} - 1) AS s (hash_before)
        WHERE number = {{0}}
    """
    rewritten = WITHOUT_TRIGGERS.format(f"{redigest}; {relink.format(3)}; {relink.format(4)}")
    shortened = WITHOUT_TRIGGERS.format(
        f"DELETE FROM seals WHERE number = 4; DELETE FROM journals WHERE id = {last};"
        f"DELETE FROM entries WHERE journal_id = {last}"
    )
    assert await books.faults(WITHOUT_TRIGGERS.format(redigest)) == ["seal 3 does not match its hash"]
    assert "the seals between 2 and 4 are missing" in await books.faults(
        WITHOUT_TRIGGERS.format("DELETE FROM seals WHERE number = 3")
    )
    assert await books.faults(rewritten) == await books.faults(shortened) == []
    assert await books.faults(rewritten, [head]) == ["the chain has been rewritten, at or before seal 4"]
    assert await books.faults(shortened, [head]) == ["the chain has been shortened: it has no seal 4"]
    with pytest.raises(Invalid, match="64 hex digits"):
        ChainHead.parse("4:abc")


async def test_a_trigger_or_constraint_that_is_missing_disabled_or_altered_is_named(books):
    for damage, fault in {
        "DROP TRIGGER append_only ON entries": "trigger append_only on entries is missing",
        "ALTER TABLE journals DISABLE TRIGGER balanced": "trigger balanced on journals is disabled",
        "ALTER TABLE journals ENABLE REPLICA TRIGGER balanced": "trigger balanced on journals is disabled",
        "ALTER TABLE journals_first DISABLE TRIGGER balanced": "trigger balanced on journals_first is not one of ours",
        "ALTER TABLE trail ENABLE TRIGGER append_only": "trigger append_only on trail has been altered",
        """
        CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON seals
        WHEN (false) EXECUTE FUNCTION refuse_change()
        """: "trigger append_only on seals has been altered",
        """
        CREATE OR REPLACE FUNCTION check_journal_has_lines() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN NULL; END'
        """: "trigger balanced on journals has been altered",
        "CREATE TRIGGER skim BEFORE INSERT ON entries EXECUTE FUNCTION refuse_change()": (
            "trigger skim on entries is not one of ours"
        ),
        """
        CREATE OR REPLACE FUNCTION booked_for(payout payouts) RETURNS bigint LANGUAGE sql AS 'SELECT 1'
        """: "function booked_for(payouts) has been altered",
        "CREATE OR REPLACE FUNCTION line_kind_of(journal_kind text) RETURNS text RETURN NULL": (
            "function line_kind_of(text) has been altered"
        ),
        "CREATE RULE mute AS ON INSERT TO cases DO INSTEAD NOTHING": "rule mute on cases is not one of ours",
        "ALTER TABLE entries ENABLE ROW LEVEL SECURITY": "row security on entries is not one of ours",
        "DROP INDEX one_success_per_checkout": "unique index one_success_per_checkout is missing",
        "ALTER TABLE entries DROP CONSTRAINT entries_line_check": (
            "constraint entries_line_check on entries is missing"
        ),
    }.items():
        assert await books.faults(damage, invariants=[], with_guards=True) == [fault]


async def test_the_balance_cache_is_rebuilt_without_stopping_postings(books):
    await books.post("a")
    await balance_compaction_task(books.service).run()
    await books.post("b")
    await books.sql("DELETE FROM balances WHERE account = 'commission'; INSERT INTO balances VALUES ('x', 7)")
    assert len(await books.faults(invariants=ledger.INVARIANTS)) == 2

    async with books.service.transaction() as in_flight:
        await books.post("c", connection=in_flight)
        assert await rebuild_cache(books.service) == 2
    assert await books.faults(invariants=ledger.INVARIANTS) == []
    async with books.service.connection() as connection:
        assert (await read_balances(connection, ["commission"]))[0].balance_paise == 1500


async def test_a_seller_who_is_wrongly_listed_as_in_debit_is_named_and_rebuilt(books):
    await books.sql("INSERT INTO sellers_in_debit VALUES ('silks', 0, 700)")
    assert await books.faults(invariants=ledger.INVARIANTS) == ["silks is wrong among the sellers in debit"]
    await rebuild_cache(books.service)
    assert await books.faults(invariants=ledger.INVARIANTS) == []


async def test_a_wrong_total_in_the_cached_trial_balance_is_named_and_rebuilt(books):
    await books.post("a")
    await balance_compaction_task(books.service).run()
    await books.sql("UPDATE family_balances SET credit_paise = 700 WHERE family = 'commission'")
    assert await books.faults(invariants=ledger.INVARIANTS) == [
        "commission is out by 0 in debits and 200 in credits"
    ]
    await rebuild_cache(books.service)
    assert await books.faults(invariants=ledger.INVARIANTS) == []
