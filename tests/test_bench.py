"""The parts of the benchmarks that write to the tables by themselves must keep up with the schema."""

from bench import history, ledger
from bench.interfaces import copies
from ekbaar.backoffice.audit.run import audit


async def test_copied_history_clashes_with_nothing_and_gives_the_workers_no_work(market):
    await market.paid()
    await market.wait()
    await history.grow(market.database, 1, 3)
    assert await market.sql("SELECT count(*) FROM checkouts JOIN payments ON checkout_id = checkouts.id") == [
        (3,)
    ]
    for table in ("checkouts", "payments", "inbox_queue", "deliveries"):
        assert await market.sql(f"SELECT due_at FROM {table} WHERE due_at < $1", market.now()) == []
    assert (await market.paid())["status"] == "SUCCEEDED"
    await market.wait()
    market.expected_faults = await market.audit_faults()  # The copies are neither sealed nor summed.


async def test_the_ledger_benchmarks_journals_pass_the_audit(market, monkeypatch):
    monkeypatch.setattr(ledger, "_CALLERS_OF_A_WRITER", 2)
    ticks = iter([0, 0, 0])
    monkeypatch.setattr(ledger, "perf_counter", lambda: next(ticks, 1))
    assert await ledger.post_until(1, market.database) == 3
    await market.wait()
    assert await market.sql(ledger._WAITING) == [(0,)]
    assert [fault for verdict in await audit(market.database) for fault in verdict.faults] == []


async def test_the_copier_of_databases_names_real_columns_and_every_serial(database):
    rows = await database.fetch(
        """
        SELECT relname, attname, attidentity <> '' FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
        """
    )

    def columns(*by_table):
        return {(table, name) for each in by_table for table, names in each.items() for name in names.split()}

    assert copies._COPIED | copies._DERIVED | set(copies._MULTIPLIED) <= {table for table, *_ in rows}
    assert columns(copies._SERIALS, copies._NAMES, copies._MULTIPLIED) <= {
        (table, name) for table, name, _ in rows
    }
    serials = {(table, name) for table, name, is_serial in rows if is_serial and table in copies._COPIED}
    assert serials <= columns(copies._SERIALS)
