"""Each aggregator's report, its API and the bank's statement, tried against the sandbox."""

from datetime import timedelta

import pytest
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementLine
from ekbaar.providers.settlement_reports import build_settlement_source, detect_report_provider, read_report
from ekbaar.sandbox import SAMPLE_ACCOUNTS
from tests.providers.shop import Shop
from tests.providers.stub import OpenBudget


@pytest.fixture(params=list(SAMPLE_ACCOUNTS))
async def shop(request, http):
    shop = Shop(request.param, http)
    async with RawTestServer(shop.receive, host="127.0.0.1") as inbox:
        shop.sandbox.webhook_url = f"http://127.0.0.1:{inbox.port}"
        await shop.sandbox.start()
        shop.connector = shop.connect()
        yield shop
        await shop.sandbox.stop()


async def download(shop, name, file_format, folder):
    url = f"{shop.sandbox.url}/control/files/{name}"
    async with shop.http.get(url, params={"format": file_format}, raise_for_status=True) as response:
        (folder / name).write_bytes(await response.read())
    return folder / name


async def fetch(shop, day):
    account = SAMPLE_ACCOUNTS[shop.name]
    base_url = f"{shop.sandbox.url}/{shop.name}"
    settings = ProviderSettings(key_id=account.key_id, key_secret=account.key_secret, base_url=base_url)
    source = build_settlement_source(shop.name, settings, shop.http, OpenBudget())
    return [each async for each in source.fetch(day)]


def lines_of(settled):
    return [
        replace(each, row=0, method=None, note=None) for each in settled if isinstance(each, SettlementLine)
    ]


def batches_of(settled):
    return [each for each in settled if isinstance(each, SettlementBatch)]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
async def test_the_report_the_api_and_the_bank_agree(shop, file_format, tmp_path):
    charge_id = await shop.sell()
    await shop.refund(charge_id)
    await shop.play("disputes", amount_paise=20_00, status="lost")
    await shop.control("differences", provider=shop.name, kind="adjustment")
    await shop.wait(timedelta(days=10))

    report = await download(shop, shop.name, file_format, tmp_path)
    assert detect_report_provider(report) == shop.name
    from_file = list(read_report(shop.name, report))
    [batch_in_file] = batches_of(from_file)
    from_api = await fetch(shop, batch_in_file.settled_on)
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
        (charge_id, shop.order_id)
    ]
    assert batch.amount_paise == sum(line.amount_paise - line.fee_paise - line.gst_paise for line in lines)
    [credit] = read_statement(await download(shop, "bank", file_format, tmp_path)).lines
    assert (credit.date, credit.signed_paise, credit.utr) == (batch.settled_on, batch.amount_paise, batch.utr)


async def test_a_reversed_batch_shows_so_by_api(shop, tmp_path):
    await shop.sell()
    await shop.control("differences", provider=shop.name, kind="batch_reversed")
    await shop.wait(timedelta(days=14))
    credit, debit = read_statement(await download(shop, "bank", "csv", tmp_path)).lines
    [batch] = batches_of(await fetch(shop, credit.date))
    assert (batch.is_reversed, batch.utr, batch.amount_paise) == (True, debit.utr, debit.amount_paise)
