"""The inputs that each target starts from: the other tests' samples, and what the sandbox writes on a busy day."""

import tempfile
from collections import defaultdict
from pathlib import Path

import aiohttp

from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.backoffice.opening_balances.test_sheet import GOOD, HEADER
from tests.backoffice.recon.statements.test_layouts import BANKS
from tests.backoffice.recon.statements.test_samples import SAMPLES
from tests.backoffice.recon.statements.test_sections import CAMT, MT940
from tests.event_receiver import Receiver
from tests.long import busy_day
from tests.market import Market, folder_at_noon
from tests.payouts.bank_files.test_layouts import REFERENCE, written
from tests.providers.connectors.test_fuzzing import EVENTS
from tests.providers.connectors.test_settlement_shapes import webhook
from tests.providers.connectors.test_settlements import REPORTS

_PAGE = """\
<html><head><title>Statement</title><style>td { color: red }</style></head><body><!-- Account -->
<h1>Account No: 50200000000001</h1><p>From 01/12/2026 to 14/12/2026<table border="1">
<tr><th>Date<th colspan=2>Narration<th>Withdrawals<th>Deposits<th>Balance
<tr><td>02/12/2026<td colspan="2">NEFT AXISCN00<br>00012345<td>&nbsp;<td>1,200.50<td>1300.50</td></tr>
<Row><Cell>14/12/2026<Cell ss:MergeAcross="1">A &amp; B<Cell>&#8377;50.25<Cell ss:Index="6">1250.25</Row>
</table></body></html>
"""
_RESPONSE = f"""\
Reference,Account,Amount,Status,UTR,Reason
{REFERENCE},001111111111,100.00,Paid,HDFCN27063000001,
P1A2B3C4D5E6F8,002222222222,"1,200.50",Rejected,,Beneficiary account 002222222222 is closed
"""
_SELLERS = """\
Seller id,Name,Commission %,PAN,GSTIN,Account number,IFSC,State,Taxpayer,Registration,Enrolment number,\
PAN operative,Return window days,Payout days,Minimum payout,Reserve %,Reserve days,Legal name,Address,City,PIN,\
Former registration
tea,Assam Tea,8,ZZZFZ8888Z,18ZZZFZ8888Z1ZI,009876543210,SBIN0000001,18,,regular,,yes,7 days,"Mon, Thu",500,10,30,\
Assam Tea Company,1 Estate Road,Jorhat,785001,
jute,Jute Co,5%,,,,,29,,,292600000001ES1,,,daily,,,,,,,,
"""
_FEES = """\
Seller id,Reference,Kind,Amount,Description,Seller order id,Notes
silks,AWB-001,logistics,"1,049.50",A pickup,,
wool,0042,Logistics,₹20,A late dispatch,,Waived once
"""


def from_samples():
    """By target."""
    files = {each.name: each.read_bytes() for each in SAMPLES.iterdir()}
    seeds = {
        "table-statement": [*BANKS.values(), files["axis.csv"], files["kotak.csv"], files["sbi.xls"]],
        "html-statement": [_PAGE],
        "mt940": [MT940],
        "camt": [CAMT],
        "workbook": [files["hdfc.xls"], files["icici.xlsx"]],
        **{f"{provider}-report": [report] for provider, report in REPORTS.items()},
        "bank-response": [_RESPONSE],
        "bank-file": [written()[1]],
        **{f"{provider}-{product}": list(bodies) for (provider, product), bodies in EVENTS.items()},
        "sellers": [_SELLERS],
        "fees": [_FEES],
        "opening-balances": [f"Ledger account,Balance\nbank:main,900\ntds_payable,5 Cr\n{HEADER}{GOOD}"],
    }
    seeds["cashfree-payments"].append(webhook("SETTLEMENT_REVERSED", utr=4400012))
    return {
        name: [each.encode() if isinstance(each, str) else each for each in some]
        for name, some in seeds.items()
    }


async def from_sandbox(market):
    """By target, of a market that has traded."""

    async def call(method, path, content=None):
        url = f"{market.addresses.sandbox_url}/control/{path}"
        async with market.session.request(method, url, data=content, raise_for_status=True) as response:
            return await response.read()

    seeds = defaultdict(list)
    for provider in market.stack.services.settings.providers:
        seeds[f"{provider}-report"].append(await call("GET", f"files/{provider}"))
    for (channel,) in await market.sql("SELECT DISTINCT channel FROM inbox"):
        provider, _, product = channel.partition("/")
        seeds[f"{provider}-{product or 'payments'}"] += (
            await market.stored_webhooks("channel = $1", channel)
        ).values()
    seeds["table-statement"].append(await call("GET", "files/bank"))
    seeds["workbook"].append(await call("GET", "files/bank?format=xlsx"))
    for number, layout in enumerate(("plain", "hdfc", "axis"), 1):
        await call("POST", "bank/files", written(layout=layout)[1])
        seeds["bank-response"].append(await call("GET", f"bank/files/{number}/response"))
    return seeds


async def from_a_busy_day(provider):
    with (
        tempfile.TemporaryDirectory() as path,
        EmbeddedCluster(Path(path) / "cluster", fsync=False) as cluster,
    ):
        async with open_database(cluster.url, bulk=True) as database:
            await migrate(database)

            def keep_only_it(settings):
                sections = ("providers", "payout_providers")
                return settings.model_copy(
                    update={each: {provider: getattr(settings, each)[provider]} for each in sections}
                )

            settings = Settings(reconcile_daily=False, audit_nightly=False)
            async with (
                running_stack(
                    folder_at_noon(Path(path)), cluster.url, settings, adjust=keep_only_it
                ) as stack,
                aiohttp.ClientSession() as session,
                Receiver.running() as receiver,
            ):
                market = Market(session, stack.addresses, database, stack)
                await market.add_sellers()
                await busy_day.play(market, receiver)
                return await from_sandbox(market)
