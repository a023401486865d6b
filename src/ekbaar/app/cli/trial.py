"""The command that tries each provider with test keys."""

import asyncio
import io
import logging
import re
import sys
import threading
from contextlib import suppress
from textwrap import indent
from typing import Annotated

import typer

from ekbaar.app.cli.output import AsJson, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.app.logs import configure_logging
from ekbaar.app.trial.checks import Flow, Step, Verdict
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import load_settings

app = typer.Typer()

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "": None, "s": None, "skip": None}
_ORIGIN = re.compile(r"https?://[^\s/?#]+")


class _Terminal:
    """It writes to standard error, so that standard output is the report alone."""

    def show(self, words: str) -> None:
        typer.echo(words, err=True)

    async def answer(self, step: Step) -> bool | None:
        self.show(indent(step.prompt, "> "))
        while (typed := (await self._line("> y, n, or Enter to skip: ")).lower()) not in _ANSWERS:
            pass
        return _ANSWERS[typed]

    async def enter(self, step: Step) -> str:
        self.show(indent(step.prompt, "> "))
        return await self._line("> Or Enter to skip: ")

    async def _line(self, prompt: str) -> str:
        """Pages are served meanwhile. The thread is a daemon and its read unbuffered, or Ctrl-C would wait for it."""
        typer.echo(prompt, err=True, nl=False)
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            line = b""
            with suppress(OSError):  # There is no standard input, which counts as end of file.
                line = io.FileIO(0, closefd=False).readline()
            loop.call_soon_threadsafe(lines.put_nowait, line)

        threading.Thread(target=read, daemon=True).start()
        line = await lines.get()
        if not (line and sys.stdin.isatty()):
            self.show("")
        return line.decode(errors="replace").strip()


@app.command()
@asynchronous
async def trial(
    provider: Annotated[
        list[str] | None, typer.Option(help="Try only this provider. May be repeated.")
    ] = None,
    only: Annotated[
        list[Flow] | None,
        typer.Option(help="Try only this flow, and ask for any payment that it needs. May be repeated."),
    ] = None,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Where it serves its pages and takes webhooks, on 127.0.0.1."),
    ] = 8000,
    url: Annotated[
        str | None, typer.Option(help="The public address of a tunnel or a proxy that leads to that port.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, max=3600, help="Seconds to wait for each result.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Try each provider with its test keys, and print a report without secrets. It refuses live keys."""
    # The web framework comes with these, and would slow every other command.
    from ekbaar.app.trial.report import as_markdown
    from ekbaar.app.trial.run import Trial, make_plan
    from ekbaar.app.trial.server import run_server

    configure_logging(logging.ERROR)  # The report already lists failed calls.
    if url is not None and not _ORIGIN.fullmatch(url := url.removesuffix("/")):
        raise typer.BadParameter(
            "Give a scheme and a host alone, as in https://abc.tunnel.example.", param_hint="--url"
        )
    plan, runtime, terminal = make_plan(load_settings(), provider or (), only or ()), Runtime(), _Terminal()
    async with run_server(port, url) as server:
        terminal.show(
            f"These are test keys. Webhooks are taken under {server.url}/v1/webhooks/. Ctrl-C ends early."
        )
        running = Trial(plan, terminal, server, runtime, wait)
        try:
            await running.run()
        finally:
            if running.results:
                terminal.show("")
                print_json(running.results) if as_json else typer.echo(
                    as_markdown(running.results, runtime.now())
                )
    if not running.results:
        raise SetupError("No provider in the settings has any of those flows.")
    if any(result.verdict is Verdict.DOES_NOT_HOLD for result in running.results):
        raise typer.Exit(1)
