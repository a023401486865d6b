"""Commands for maker-checker approvals, and what other commands need to request one."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import AsJson, console, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.app.services import Services
from ekbaar.backoffice.approvals.records import ApprovalView
from ekbaar.backoffice.approvals.requests import AnyAction, Decision
from ekbaar.core.bodies import build_request, parse_body
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.keys import InvalidApiKey
from ekbaar.infra.access.operators import Operator

app = typer.Typer(name="approvals", help="Ask for, and decide, what takes two people.", no_args_is_help=True)

OperatorKey = Annotated[
    str,
    typer.Option(
        "--key",
        envvar="EKBAAR_OPERATOR_KEY",
        prompt="Your operator key",
        hide_input=True,
        help="Your own operator key.",
    ),
]
WithNote = Annotated[str | None, typer.Option(help="A remark to keep with your decision.")]
ApprovalId = Annotated[str, typer.Argument(help="As `ekbaar approvals list` shows it.")]
_SHOWN = 200


@app.command()
@asynchronous
async def ask(
    request: Annotated[str, typer.Argument(help='As JSON: {"kind": "payout", "reason": ...}')],
    key: OperatorKey,
    as_json: AsJson = False,
) -> None:
    """Ask for something, and see exactly what it would do."""
    action = parse_body(request.encode(errors="replace"), AnyAction)
    async with find_installation().services() as services:
        approval = await request_approval(services, await authenticate(services, key), action)
        show_approval(approval, as_json=as_json)
        if not as_json:
            await _show_review(services, approval)


@app.command("list")
@asynchronous
async def list_approvals(as_json: AsJson = False) -> None:
    """Those that await a checker, newest first."""
    async with find_installation().services() as services:
        for approval in (await services.approvals.page(only_pending=True, cursor=None, limit=_SHOWN)).items:
            show_approval(approval, as_json=as_json)
            if not as_json:
                await _show_review(services, approval)


@app.command()
@asynchronous
async def approve(
    approval_id: ApprovalId, key: OperatorKey, note: WithNote = None, as_json: AsJson = False
) -> None:
    """Agree to somebody else's request, and so do it."""
    async with find_installation().services() as services:
        checker, decision = await authenticate(services, key), build_request(Decision, note=note)
        show_approval(await services.approvals.approve(checker, approval_id, decision.note), as_json=as_json)


@app.command()
@asynchronous
async def reject(
    approval_id: ApprovalId, key: OperatorKey, note: WithNote = None, as_json: AsJson = False
) -> None:
    """Turn a request down, or withdraw your own."""
    async with find_installation().services() as services:
        operator, decision = await authenticate(services, key), build_request(Decision, note=note)
        show_approval(await services.approvals.reject(operator, approval_id, decision.note), as_json=as_json)


async def authenticate(services: Services, key: str) -> Operator:
    try:
        caller = await services.keys.authenticate(key)
    except InvalidApiKey:  # Its message is about an HTTP header.
        raise Invalid("--key", "is not a key, or has been revoked") from None
    return await services.operators.get(caller.operator_id)


async def request_approval(services: Services, maker: Operator, action: AnyAction) -> ApprovalView:
    """Under a new idempotency key, since running a command twice is asking twice."""
    approval, _ = await services.approvals.ask(maker, services.runtime.new_token(), action)
    return approval


async def _show_review(services: Services, approval: ApprovalView) -> None:
    async with services.reads.connection() as connection:
        review = await services.approvals.review(connection, approval.id)
    for subject in review.subjects:
        console.print(f"  About {subject.id}: {subject.name}", soft_wrap=True)
    for each in review.balances:
        console.print(
            f"  {each.account}: {format_paise(each.before_paise)} to {format_paise(each.after_paise)}"
        )
    for warning in review.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)


def show_approval(approval: ApprovalView, *, as_json: bool) -> None:
    if as_json:
        print_json(approval)
        return
    console.print(f"{approval.id}  {approval.status}  asked by {approval.maker_id}", style="bold")
    console.print(f"{approval.summary}\nReason: {approval.reason}", soft_wrap=True)
    for line in approval.lines:
        side = "Dr" if line.amount_paise > 0 else "    Cr"
        console.print(f"  {side} {line.account}  {format_paise(abs(line.amount_paise))}")
