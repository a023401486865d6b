"""Commands that read and audit the ledger."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import DAY, AsJson, console, print_json, print_table, stages
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.audit.chain import ChainHead, read_head
from ekbaar.backoffice.audit.nightly import AuditRun, last_passed_heads, latest_runs
from ekbaar.backoffice.audit.results import apply_results
from ekbaar.backoffice.audit.run import audit as run_audit
from ekbaar.backoffice.audit.run import audit_incrementally
from ekbaar.core.clock import IST
from ekbaar.core.errors import Invalid, SetupError
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.ledger import balances, running_balances, statements
from ekbaar.ledger.accounts import require_account
from ekbaar.payouts.pauses import HOW_TO_RESUME, WHO_RESUMES

app = typer.Typer()
ledger = typer.Typer(help="Balances, statements, the chain's head and past audits.", no_args_is_help=True)
app.add_typer(ledger, name="ledger")

_PAGE_SIZE = 1000


@app.command()
@asynchronous
async def audit(
    heads: Annotated[
        list[str] | None,
        typer.Option(
            "--head", help="A head that you kept, which the chain must still hold. May be repeated."
        ),
    ] = None,
    rebuild_balances: Annotated[
        bool, typer.Option("--rebuild-balances", help="First rebuild the balance cache from the entries.")
    ] = False,
    incremental: Annotated[
        bool,
        typer.Option(
            "--incremental", help="Prove what is new or changed, and a slice of the past, as each night."
        ),
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a full audit that was cut off.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Prove the books. If they do not hold, it names what is wrong, stops payouts and exits with 1."""
    if incremental and resume:
        raise Invalid("--resume", "is for a full audit. An incremental one resumes by itself")
    kept_heads = [ChainHead.parse(each) for each in heads or []]
    installation = find_installation()
    async with installation.database() as database:
        if rebuild_balances:
            typer.echo(f"Cached balances put right: {await balances.rebuild_cache(database)}.", err=True)
            await running_balances.reset(database)
        await show_audit(
            database,
            kept_heads,
            recheck_days=installation.settings.audit_recheck_days if incremental else None,
            resume=resume,
            runtime=installation.runtime,
            as_json=as_json,
        )


@ledger.command()
@asynchronous
async def head() -> None:
    """The head of the hash chain. Keep it where the database's administrators cannot change it."""
    async with find_installation().database() as database:
        if (latest := await read_head(database)) is None:
            raise SetupError("Nothing is sealed yet. Run `ekbaar worker`.")
    typer.echo(latest)


@ledger.command()
@asynchronous
async def audits(
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 30,
    as_json: AsJson = False,
) -> None:
    """The nightly audits' results, newest first."""
    async with find_installation().database() as database, database.connection() as connection:
        runs = await latest_runs(connection, limit)
    if as_json:
        print_json(runs)
    else:
        print_table(
            ("Night", "Result", "Head"), [(str(run.night), _result(run), run.head or "") for run in runs]
        )


@ledger.command("trial-balance")
@asynchronous
async def trial_balance(as_json: AsJson = False) -> None:
    """One row for each family of accounts."""
    async with find_installation().database() as database:
        await show_trial_balance(database, as_json=as_json)


@ledger.command("balances")
@asynchronous
async def list_balances(
    prefix: Annotated[
        str, typer.Argument(help="The start of the accounts' names, such as seller_held:")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Each account's balance. With --json, one object a line."""
    async with find_installation().database() as database:
        cursor: str | None = ""
        while cursor is not None:
            async with database.connection() as connection:
                page = await balances.list_balances(connection, prefix, cursor, _PAGE_SIZE)
            for each in page.items:
                if as_json:
                    print_json(each)
                else:
                    typer.echo(f"{each.account:<48} {each.nature:<9} {format_paise(each.balance_paise):>20}")
            cursor = page.next_cursor


@ledger.command()
@asynchronous
async def statement(
    account: Annotated[str, typer.Argument(help="Its name in the ledger, such as bank:main.")],
    first: Annotated[
        datetime | None, typer.Option("--from", formats=DAY, help="The first day, in IST.")
    ] = None,
    last: Annotated[datetime | None, typer.Option("--to", formats=DAY, help="The last day, in IST.")] = None,
    as_json: AsJson = False,
) -> None:
    """An account's entries, oldest first, each with the balance after it. With --json, one object a line."""
    period = statements.Period(first and first.date(), last and last.date())
    require_account(account)
    async with find_installation().database() as database:
        if not as_json:
            typer.echo(_statement_line("Time (IST)", "Journal", "Debit", "Credit", "Balance"))
        async for line in statements.whole_statement(database, account, period):
            if as_json:
                print_json(line)
                continue
            amounts = _blank_if_zero(line.debit_paise), _blank_if_zero(line.credit_paise)
            time = f"{line.posted_at.astimezone(IST):%Y-%m-%d %H:%M:%S}"
            typer.echo(_statement_line(time, line.journal, *amounts, format_paise(line.balance_paise)))


async def show_trial_balance(database: Database, *, as_json: bool = False) -> None:
    async with database.snapshot() as connection:
        trial = await balances.trial_balance(connection)
    if as_json:
        print_json(trial)
        return
    rows = [
        (row.account, _blank_if_zero(row.debit_paise), _blank_if_zero(row.credit_paise)) for row in trial.rows
    ]
    total = ("Total", format_paise(trial.debit_paise), format_paise(trial.credit_paise))
    print_table(("Account", "Debit", "Credit"), [*rows, total], amounts=2)


async def show_audit(
    database: Database,
    kept_heads: Sequence[ChainHead] = (),
    *,
    recheck_days: int | None = None,
    resume: bool = False,
    runtime: Runtime | None = None,
    as_json: bool = False,
) -> None:
    """With `recheck_days`, the audit is incremental."""
    runtime = runtime or Runtime()
    latest = await read_head(database)  # First, so that the audit covers it.
    with stages() as show:

        async def on_step(stage: str, rows: int) -> None:
            show(stage.capitalize(), rows, None)

        if recheck_days is None:
            results = await run_audit(database, kept_heads, resume=resume, runtime=runtime, on_step=on_step)
        else:
            heads = dict.fromkeys([*await last_passed_heads(database), *kept_heads])
            results = await audit_incrementally(
                database, heads, recheck_days=recheck_days, runtime=runtime, on_step=on_step
            )
    async with database.transaction() as connection:
        is_stopped = await apply_results(connection, runtime, results)
    has_faults = any(result.faults for result in results)
    if as_json:
        print_json({"passed": not has_faults, "head": str(latest) if latest else None, "proofs": results})
    else:
        for result in results:
            mark, style = ("FAIL", "bold red") if result.faults else ("ok  ", "green")
            console.print(f" {mark}", style=style, end=" ")
            console.print(result.claim, soft_wrap=True)
            unshown = result.fault_count - len(result.faults)
            for fault in [*result.faults, *([f"and {unshown} more"] if unshown else [])]:
                console.print(f"        {fault}", soft_wrap=True)
        console.print(f"The chain's head is {latest}" if latest else "Nothing is sealed yet.", soft_wrap=True)
    if is_stopped:
        typer.echo(f"Payouts are stopped. {HOW_TO_RESUME if has_faults else WHO_RESUMES}", err=True)
    if has_faults:
        raise typer.Exit(1)


def _result(run: AuditRun) -> str:
    if run.failures is None:
        return "unfinished"
    return f"FAILED: {run.failures[0].faults[0]}" if run.failures else "passed"


def _statement_line(time: str, journal: str, debit: str, credit: str, balance: str) -> str:
    return f"{time:<19}  {journal:<54} {debit:>16} {credit:>16} {balance:>18}"


def _blank_if_zero(paise: int) -> str:
    return format_paise(paise) if paise else ""
