"""The commands, with the calls that need their results: a morning's reconciliation, a month's end and a payout run."""

import csv
import json
from pathlib import Path

from bench.interfaces.meter import Meter
from bench.interfaces.writes import adjustment, fees_sheet, sellers_sheet
from ekbaar.core.money import rupees_from_paise

_QUICK = """
    --help
    secret
    migrate
    ledger head
    ledger audits
    ledger trial-balance
    ledger balances provider
    ledger statement seller_payable:{seller}
    report where-is {utr}
    tax rates
    trail {seller}
    recon files
    recon original {file}
    webhook {webhook}
    operators add somebody --role support
    operators invite somebody
    operators list
    operators disable somebody
    keys list
    payouts pause --reason Checking --seller {seller}
    payouts resume --seller {seller}
    sellers import sellers.csv
    fees import fees.csv
    fees reverse {fee}
    erase --order-id {order}
    erasures
    notifier templates
    notifier test 9000000001
    waiting-room set --per-minute 1000
    waiting-room show
    waiting-room lift
    recovery status
    partitions list
    partitions make
    shards status
    move-in opening.csv --template
"""


async def run_quick_commands(meter: Meter) -> None:
    (meter.folder / "sellers.csv").write_bytes(sellers_sheet("command"))
    (meter.folder / "fees.csv").write_bytes(fees_sheet("command"))
    for line in _QUICK.strip().splitlines():
        await meter.command(line.strip())
    await meter.command("doctor", exits=(0, 1))  # A dev stack is not fit for production.
    meter.ids["new"] = json.loads(await meter.command("keys create shop --scope read --json"))["id"]
    await meter.command("keys revoke {new}")

    meter.ids["request"] = json.dumps(adjustment(meter))
    meter.ids["new"] = json.loads(await meter.command("approvals ask {request} --key {maker_key} --json"))[
        "id"
    ]
    await meter.command("approvals list")
    await meter.command("approvals approve {new} --key {checker_key}")
    rate = "tax set-rate tcs_bps 100 --rule Checking --from 2098-04-01 --key {maker_key} --json"
    meter.ids["new"] = json.loads(await meter.command(rate))["id"]
    await meter.command("approvals reject {new} --key {checker_key} --note No")


async def reconcile(meter: Meter) -> None:
    """With two more lines of the bank's. `./run bench recon` times a whole day's."""
    for reference in ("first", "second"):
        closing_paise = int(meter.ids["closing_paise"]) - 100
        line = f"{meter.ids['today']},The {reference} charge,1.00,,{rupees_from_paise(closing_paise)}"
        meter.ids["closing_paise"] = str(closing_paise)
        (meter.folder / f"{reference}.csv").write_text(f"Date,Narration,Debit,Credit,Balance\n{line}\n")
    await meter.command("recon read first.csv")
    await meter.command("recon import first.csv")
    await meter.call(
        "POST /v1/recon/files?filename=second.csv", data=(meter.folder / "second.csv").read_bytes()
    )
    await meter.command("recon run", is_batch=True, exits=(0, 1))
    await meter.command("cases", is_batch=True)
    await meter.command("audit --incremental", is_batch=True)
    await meter.command("audit", is_batch=True)
    await meter.command("reencrypt", is_batch=True)


async def close_month(meter: Meter) -> None:
    await meter.command("months status {month}")
    await meter.command("months lock {month} --despite Checking", is_batch=True)
    await meter.call("POST /v1/month-locks (again)", {"month": meter.ids["month"], "despite": "Checking"})
    await meter.command("months list")
    invoices = await meter.get("/v1/invoices?seller_id={seller}")
    meter.ids["invoice"] = invoices["items"][0]["number"]
    for path in (
        *(
            "/v1/invoices",
            "/v1/invoices?month={month}",
            "/v1/invoices/{invoice}",
            "/v1/invoices/{invoice}/document",
        ),
        *("/console/invoices", "/console/invoices?seller={seller}", "/console/invoices/{invoice}"),
        *("/v1/months/{month}?", "/console/month-end?month={month}&"),  # once it is locked
    ):
        await meter.get(path)
    await meter.command("invoices list --seller {seller}")
    await meter.command("invoices save invoices --number {invoice}")
    for export in ("gstr8 --state 29", "gstr1", "e-invoices", "tally"):
        await meter.command(f"export {export} --month {{month}} --output {export.split()[0]}", is_batch=True)
    await meter.get("/v1/reports/gstr1?month={month}&format=csv", is_batch=True)
    await meter.command("export tds --quarter {quarter} --output exported", is_batch=True, exits=(0, 1))
    await meter.get("/v1/exports/gstr8?month={month}&state=33", is_batch=True)
    await meter.get("/console/exports/gstr8?month={month}&state=27", is_batch=True)


async def pay_by_bank_file(meter: Meter) -> None:
    await meter.command("payouts run --dry-run", is_batch=True)
    # A cancelled draft's money is owed again, so each run pays the same.
    for is_by_command in (False, True):
        await meter.command("payouts run", is_batch=True)
        meter.ids["draft"] = (await meter.client.api("GET", "/bank-files"))["items"][0]["id"]
        if is_by_command:
            await meter.command("bank-files cancel {draft}", is_batch=True)
        else:
            await meter.call("POST /v1/bank-files/{draft}/cancel", is_batch=True)
    await meter.command("payouts run", is_batch=True)
    meter.ids["bank_file"] = (await meter.get("/v1/bank-files"))["items"][0]["id"]
    payouts = await meter.get("/v1/payouts?bank_file_id={bank_file}&limit=10")
    meter.ids |= {"new": payouts["items"][0]["id"], "next": payouts["items"][1]["id"]}
    await meter.call("POST /v1/payouts/{new}/cancel")
    await meter.command("payouts cancel {next}")
    for path in ("/v1/bank-files/{bank_file}", "/console/bank-files", "/console/bank-files/{bank_file}"):
        await meter.get(path)
    await meter.command("bank-files list")
    await meter.command("bank-files show {bank_file}")
    asked = await meter.command(
        "bank-files release {bank_file} --reason Daily --last-at-bank none --key {maker_key} --json",
        is_batch=True,
    )
    meter.ids["release"] = json.loads(asked)["id"]
    await meter.command("approvals approve {release} --key {checker_key}", is_batch=True)
    await meter.get("/v1/bank-files/{bank_file}/content", is_batch=True, key=meter.ids["maker_key"])
    await meter.get("/console/bank-files/{bank_file}/content", is_batch=True)
    file = await meter.command("bank-files download {bank_file} --key {maker_key}", is_batch=True)
    first, second = _responses(meter.folder / file)
    (meter.folder / "response.csv").write_text(first)
    await meter.command("bank-files import-response response.csv", is_batch=True)
    await meter.call("POST /v1/bank-responses?filename=response.csv", data=second.encode(), is_batch=True)
    await meter.call("POST /v1/recon/runs")
    await meter.call("POST /v1/payout-runs")


def _responses(bank_file: Path) -> list[str]:
    """Two, each of which says that half of the lines are paid."""
    with bank_file.open() as lines:
        paid = [
            f"{row['Reference']},{row['Amount']},Paid,HDFCN{number:011}\n"
            for number, row in enumerate(csv.DictReader(lines))
        ]
    return ["Reference,Amount,Status,UTR\n" + "".join(paid[half::2]) for half in (0, 1)]
