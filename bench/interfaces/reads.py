"""The calls that change nothing, and need only what the seed has made."""

from bench.interfaces.meter import Meter

_PERIOD = "from={day}&to={day}"
_FILTERS = ("", "order_id={order}", "seller_id={seller}", "seller_id={largest}", _PERIOD)
# A status that most rows have, and one that few or none have.
_LISTS = {
    "checkouts": ("PAID", "CANCELLED"),
    "payments": ("SUCCEEDED", "PENDING", "SURPLUS"),
    "refunds": ("SUCCEEDED", "FAILED"),
    "seller-orders": ("RELEASED", "ON_HOLD"),
}
_API = f"""
    checkouts/{{checkout}} payments/{{payment}} refunds/{{refund}} seller-orders/{{line}} fees/{{fee}}
    disputes?limit=10 disputes?status=LOST disputes/{{dispute}}
    sellers sellers/{{seller}} sellers/{{seller}}/balance sellers/{{largest}}/balance sellers/{{seller}}/bank-account
    sellers/{{seller}}/statement sellers/{{largest}}/statement sellers/{{seller}}/fees
    payouts payouts?seller_id={{seller}} payouts?run_id={{run}} payouts?status=FAILED payouts?{_PERIOD}
    payouts/{{payout}} payouts/{{payout}}/lines payout-runs payout-pauses
    approvals approvals?pending=true tax/rates tax/deposits trail trail?subject_id={{seller}}
    recon/files recon/runs recon/batches recon/rules
    ledger/trial-balance ledger/accounts ledger/accounts?prefix=seller_payable ledger/accounts/bank:main
    ledger/accounts/provider_receivable:razorpay/statement
    ledger/accounts/provider_receivable:razorpay/statement?{_PERIOD}
    ledger/journals?checkout_id={{checkout}} ledger/journals?cause_id={{payout}}
    reports months/{{month}} month-locks moving-in/template
    events events?checkout_id={{checkout}} events?seller_id={{seller}} events?type=payout.returned subscribers
    cases cases?status=open cases?kind=bank_line_unknown&limit=10 cases?checkout_id={{checkout}} cases/{{case}}
    inbox/{{webhook}} routes waiting-room erasures
"""
_CONSOLE = f"""
    ?over=hours ?by=method /money /money?flow=out /money?{_PERIOD} /search /ask /ask/adjustment
    /ask/match?bank_line={{bank_line}} /sign-in
    /payments /payments?status=PENDING /payments?status=FAILED /payments?method=netbanking /payments?provider=cashfree
    /payments?until={{day}} /payments?seller_id={{largest}} /payments/{{payment}} /refusals /webhooks/{{webhook}}
    /refunds /refunds?status=FAILED /refunds/{{refund}} /disputes /disputes?status=ALL /disputes/{{dispute}}
    /sellers /sellers?name=Nilgiri /sellers?name=Nobody /sellers?show=paused /spreadsheets
    /sellers/{{seller}} /sellers/{{seller}}?show=payable /sellers/{{seller}}?show=payouts /sellers/{{seller}}?show=fees
    /sellers/{{largest}} /sellers/{{largest}}?show=payable
    /runs /runs/{{run}} /runs/{{run}}?status=FAILED /payouts /payouts?status=FAILED /payouts?until={{day}}
    /payouts/{{payout}}
    /cases /cases?show=mine /cases?show=unowned /cases?show=closed /cases/{{case}} /approvals /approvals?show=all
    /recon /recon/lines /recon/batches /recon/batches/{{batch}} /recon/bank /recon/bank?show=unexplained
    /recon/bank/{{bank_line}} /recon/files /recon/rules
    /ledger /ledger/seller_payable /ledger/seller_payable?show=entries /ledger/bank:main
    /ledger/bank:main?until={{day}} /journals/{{journal}}
    /events /events?type=payout.returned /events?order_id={{order}} /events?seller_id={{seller}} /events/{{event}}
    /month-end /month-end?month={{month}} /reports /trail /trail?subject_id={{seller}} /operators
    /moving-in /moving-in/template
    /find/{{order}} /find/{{utr}} /find/{{payout_utr}} /find/{{phone}} /find/{{email}} /find/{{seller}}
    /find/1299.00 /find/Nilgiri /find/UNKNOWN123456
"""
_REPORTS = """
    where-is?find={utr} where-is?find={order} where-is?find={seller} payout-advice?payout={payout}
    seller-statement?seller={seller}&from={month}-01 tax-due?month={month}
"""
# Each reads every seller, or every sale of its period.
_BATCH_REPORTS = """
    cover morning?day={day} unsettled bank-reconciliation?day={day} seller-balances seller-statement?seller={largest}
    tds?quarter={quarter} tds-deductees?quarter={quarter} gstr8?month={month}
    commission-invoices?month={month} missing-details?month={month} summary-journal?month={month}
"""


async def read_api(meter: Meter) -> None:
    """Ten to a page, so that the small database fills one too."""
    for name, statuses in _LISTS.items():
        for query in (*_FILTERS, *(f"status={each}" for each in statuses)):
            await meter.get(f"/v1/{name}?limit=10&{query}".rstrip("&"))
        await meter.get(f"/v1/{name}?limit=10&status={statuses[-1]}&seller_id={{largest}}")
    for path in _API.split():
        await meter.get(f"/v1/{path}")
    for path in ("/docs", "/schema/openapi.json", "/health/ready"):
        await meter.get(path)


async def read_console(meter: Meter) -> None:
    for path in ("", *_CONSOLE.split()):
        await meter.get(f"/console{path}")


async def read_reports(meter: Meter) -> None:
    for report in _REPORTS.split():
        await meter.get(f"/v1/reports/{report}")
        await meter.get(f"/console/reports/{_with_format(report, 'page')}")
    for report in _BATCH_REPORTS.split():
        await meter.get(f"/v1/reports/{_with_format(report, 'csv')}", is_batch=True)
    await meter.get("/console/reports/morning?day={day}&format=page", is_batch=True)
    await meter.get("/console/reports/seller-balances?format=page", is_batch=True)


def _with_format(report: str, name: str) -> str:
    return f"{report}{'&' if '?' in report else '?'}format={name}"


async def export_journal(meter: Meter) -> None:
    await meter.get("/v1/exports/journal?format=hledger", is_batch=True)
