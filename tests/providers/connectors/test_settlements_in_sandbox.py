"""Each aggregator's report, its API and the bank's statement, tested against the sandbox."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementLine
from ekbaar.providers.settlement_reports import detect_report_provider, read_report


async def download(driver, name, file_format, folder):
    url = f"{driver.fake.sandbox.url}/control/files/{name}"
    async with driver.fake.http.get(url, params={"format": file_format}, raise_for_status=True) as response:
        (folder / name).write_bytes(await response.read())
    return folder / name


async def fetch(driver, day):
    source = driver.plugin.settlements(driver.settings(), driver.harness.session, driver.harness)
    return [each async for each in source.fetch(day)]


def lines_of(items):
    return [each.comparable() for each in items if isinstance(each, SettlementLine)]


def batches_of(items):
    return [each for each in items if isinstance(each, SettlementBatch)]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
async def test_the_report_the_api_and_the_bank_agree(driver, file_format, tmp_path):
    charge_id = await driver.capture_payment()
    await driver.refund(charge_id)
    await driver.control("disputes", amount_paise=20_00, status="lost")
    await driver.fake.set("differences", kind="adjustment")
    await driver.wait(timedelta(days=10))

    report = await download(driver, driver.fake.name, file_format, tmp_path)
    assert detect_report_provider(report) == driver.fake.name
    from_file = list(read_report(driver.fake.name, report))
    [batch_in_file] = batches_of(from_file)
    from_api = await fetch(driver, batch_in_file.settled_on)
    [batch] = batches_of(from_api)
    lines = lines_of(from_api)

    assert lines == lines_of(from_file)
    assert batch_in_file in (batch, replace(batch, amount_paise=None))
    assert {line.kind: line.amount_paise for line in lines} == {
        LineKind.PAYMENT: 159_20,
        LineKind.REFUND: -60_10,
        LineKind.CHARGEBACK: -20_00,
        LineKind.ADJUSTMENT: -25_00,
    }
    assert [(line.charge_id, line.order_id) for line in lines if line.kind is LineKind.PAYMENT] == [
        (charge_id, driver.order_id)
    ]
    assert batch.amount_paise == sum(line.amount_paise - line.fee_paise - line.gst_paise for line in lines)
    [credit] = read_statement(await download(driver, "bank", file_format, tmp_path)).lines
    assert (credit.date, credit.signed_paise, credit.utr) == (batch.settled_on, batch.amount_paise, batch.utr)


async def test_a_reversed_batch_shows_so_by_api(driver, tmp_path):
    await driver.capture_payment()
    await driver.fake.set("differences", kind="batch_reversed")
    await driver.wait(timedelta(days=14))
    credit, debit = read_statement(await download(driver, "bank", "csv", tmp_path)).lines
    [batch] = batches_of(await fetch(driver, credit.date))
    assert (batch.is_reversed, batch.utr, batch.amount_paise) == (True, debit.utr, debit.amount_paise)
