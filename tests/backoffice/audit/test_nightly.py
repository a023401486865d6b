from ekbaar.backoffice.audit.nightly import latest_runs
from tests.market import DAY


async def test_a_failed_nightly_audit_is_one_case_until_an_audit_passes(open_market, logs):
    market = await open_market(audit_nightly=True)
    await market.start_in_may()
    payment = await market.paid()
    await market.skip(DAY)

    async def tamper(change):
        async with market.database.transaction() as connection:
            await connection.execute(
                f"SET LOCAL session_replication_role = replica; UPDATE journals SET {change} WHERE kind = 'capture'"
            )

    await tamper("recorded_at = recorded_at - interval '1 day'")
    await market.skip(DAY)
    await market.skip(DAY)
    (case,) = await market.cases()
    assert case["kind"] == "audit_failed"
    assert f"(capture:{payment['id']}) was changed" in case["summary"]

    await tamper("recorded_at = recorded_at + interval '1 day'")
    await market.skip(DAY)
    assert await market.cases() == []
    async with market.database.connection() as connection:
        runs = (await latest_runs(connection, 4))[::-1]
    assert [(run.night.day, len(run.failures)) for run in runs] == [(3, 0), (4, 1), (5, 1), (6, 0)]
    logged = [(entry["event"], entry["head"]) for entry in logs if entry["event"].startswith("audit")][-4:]
    assert logged == [("audit failed" if run.failures else "audit passed", run.head) for run in runs]
    logs.clear()
