"""The parts of the benchmarks that write to the tables by themselves must keep up with the schema."""

from bench import history, ledger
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
