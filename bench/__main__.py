"""`./run bench NAME`"""

from typing import Annotated

import typer

from bench import growth, payouts, recon
from ekbaar.cli.output import AsJson, print_json
from ekbaar.cli.site import asynchronous

app = typer.Typer(help="Run nothing else meanwhile.", no_args_is_help=True, add_completion=False)

Size = Annotated[int, typer.Option(min=1000)]
YardstickSeconds = Annotated[int, typer.Option(min=1)]


@app.command("payouts")
@asynchronous
async def bench_payouts(
    sellers: Size = 300_000, yardstick_seconds: YardstickSeconds = 10, as_json: AsJson = False
) -> None:
    """True up tax, then plan and book a payout run."""
    figures = await growth.measure(payouts.job, sellers, yardstick_seconds)
    if as_json:
        print_json(figures)


@app.command("recon")
@asynchronous
async def bench_recon(
    lines: Size = 2_000_000, yardstick_seconds: YardstickSeconds = 10, as_json: AsJson = False
) -> None:
    """Import a day's settlement report and statement, then match and book them."""
    figures = await growth.measure(recon.job, lines, yardstick_seconds)
    if as_json:
        print_json(figures)


if __name__ == "__main__":
    app(prog_name="./run bench")
