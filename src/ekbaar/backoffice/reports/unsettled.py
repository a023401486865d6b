"""What the aggregators have yet to settle. The morning summary and the cover report take their figures from here."""

from ekbaar.backoffice.recon.adjusted import UNSETTLED
from ekbaar.backoffice.reports.model import Column, Kind, Parts, Report, ReportContext, amounts
from ekbaar.backoffice.reports.tie_out import Tie, read_adjusted_paise, tie_to_balance
from ekbaar.infra.db.pool import Connection

_ACCOUNT = "provider_receivable"


async def read_other_adjustments_paise(connection: Connection) -> int:
    """Adjustments to the receivable, apart from the write-offs of items that are still unsettled."""
    written_off_paise: int = await connection.fetchval(
        "SELECT coalesce(sum(amount_paise), 0)::bigint FROM receivables JOIN written_off USING (journal_id)"
    )
    return await read_adjusted_paise(connection, _ACCOUNT) + written_off_paise


async def tie_unsettled(connection: Connection) -> Tie:
    paise = await connection.fetchval(f"SELECT coalesce(sum(amount_paise), 0)::bigint FROM {UNSETTLED}")
    paise += await read_other_adjustments_paise(connection)
    return await tie_to_balance(connection, f"Unsettled payments and refunds, to {_ACCOUNT}", paise, _ACCOUNT)


async def _read(ctx: ReportContext) -> Parts:
    async for provider, day, kind, *rest in ctx.stream(
        f"SELECT provider, day, kind, cause_id, reference, amount_paise FROM {UNSETTLED} ORDER BY day, journal_id"
    ):
        yield provider, day, kind.replace("_", " ").capitalize(), *rest
    if paise := await read_other_adjustments_paise(ctx.connection):
        yield None, None, "Adjustments", None, None, paise
    yield await tie_unsettled(ctx.connection)


NOT_YET_SETTLED = Report(
    name="unsettled",
    title="Not yet settled",
    about="Each payment, refund and chargeback that no batch has and that is not written off, oldest first.",
    columns=[
        Column("Provider"),
        Column("Date", Kind.DAY),
        *map(Column, ("Kind", "Our id", "Their id")),
        *amounts("Amount"),
    ],
    read=_read,
)
