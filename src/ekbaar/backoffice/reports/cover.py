"""The `cover` report: cash cover, account by account, with the escrow."""

from ekbaar.backoffice.queries.cover import read_cover
from ekbaar.backoffice.reports.model import Column, Parts, Report, ReportContext, amounts
from ekbaar.backoffice.reports.tie_out import Tie, tie_to_balance
from ekbaar.backoffice.reports.unsettled import tie_unsettled


async def _read(ctx: ReportContext) -> Parts:
    connection = ctx.connection
    cover = await read_cover(connection, ctx.settings, with_escrow=True)
    for section, items, total_paise in (
        ("We have", cover.assets, cover.assets_paise),
        ("We owe", cover.liabilities, cover.liabilities_paise),
    ):
        for each in items:
            yield section, each.label, each.account, each.paise
        yield section, "Total", None, total_paise
    label = "Covered, with this to spare" if cover.surplus_paise >= 0 else "SHORT"
    yield "Cover", label, None, cover.surplus_paise
    label = "Left after paying all that is payable" if cover.after_payouts_paise >= 0 else "SHORT for payouts"
    yield "Cover", label, cover.paying_account, cover.after_payouts_paise
    if escrow := cover.escrow:
        yield "Escrow", "In it", escrow.account, escrow.balance_paise
        yield "Escrow", "Less all that we owe", None, -escrow.owed_paise
        yield "Escrow", "Add others' share of unsettled sales", None, escrow.coming_paise
        if cover.paying_account != escrow.account:
            yield "Escrow", "Add what is ready for payouts", cover.paying_account, escrow.passed_on_paise
        if escrow.arriving_paise:
            yield "Escrow", "Settled, and not ours to withdraw until it arrives", None, escrow.arriving_paise
        if escrow.short_paise:
            yield "Escrow", "SHORT in the escrow", escrow.account, -escrow.short_paise
        yield "Escrow", "Our own, to withdraw", escrow.account, escrow.own_paise
    for each in cover.not_counted:
        yield "Not counted", each.label, each.account, each.paise

    ours_paise = cover.surplus_paise + sum(each.paise for each in cover.not_counted)
    yield Tie("Cover and what is not counted, to equity and profit", ours_paise, cover.equity_paise)
    yield await tie_unsettled(connection)
    pending_paise = await connection.fetchval(
        "SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts WHERE status = 'PENDING'"
    )
    yield await tie_to_balance(
        connection, "Pending payouts, to payout_in_transit", pending_paise, "payout_in_transit"
    )


COVER = Report(
    name="cover",
    title="Cash cover",
    about="Whether the bank and receivables cover what is owed to sellers, buyers and the government, now.",
    columns=[Column("Section"), Column("Item"), Column("Account"), *amounts("Amount")],
    read=_read,
)
