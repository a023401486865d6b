"""Runs an async command on an event loop, and cancels it on a signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec

import structlog
import uvloop

from ekbaar.app.process import tune_process

P = ParamSpec("P")


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """A signal cancels the command, so that it stops whatever it started on its way out."""

    async def until_signalled(*arguments: P.args, **options: P.kwargs) -> None:
        task, loop = asyncio.create_task(command(*arguments, **options)), asyncio.get_running_loop()
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(each) is not signal.SIG_IGN or each is signal.SIGINT:
                loop.add_signal_handler(each, lambda: task.cancelling() or task.cancel())
        try:
            await task
        except asyncio.CancelledError:
            raise SystemExit(130) from None

    @wraps(command)
    def run(*arguments: P.args, **options: P.kwargs) -> None:
        uvloop.run(until_signalled(*arguments, **options))

    return run


async def until_stopped() -> None:
    """Wait for a signal. For a server that is the normal way to end, and not a failure.

    The task stays marked as cancelling, so before Python 3.11.3 an `asyncio.timeout` that it then meets cancels it.
    """
    tune_process()
    structlog.configure(cache_logger_on_first_use=True)  # Or each line would build a new logger.
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
