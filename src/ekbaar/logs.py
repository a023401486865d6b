"""One JSON line for each thing worth knowing, on standard error."""

import json
import logging
import sys
import threading
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict, WrappedLogger

from ekbaar.core.tracing import traced_ids

_ENCODER = json.JSONEncoder(default=repr)


def configure_logging(level: int = logging.INFO) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        describe_exception,
        _add_traced_ids,
    ]
    structlog.configure(
        processors=[*shared, lambda _, __, entry: _ENCODER.encode(entry)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def log_the_unexpected() -> None:
    """Python would print these as plain text."""

    def tell(hook: Any) -> None:
        structlog.get_logger().error("uncaught", exc_info=hook.exc_value)

    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = tell


def _add_traced_ids(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    """The time goes first, so that `sort` merges the logs of many processes."""
    return {"timestamp": None, "level": None, "event": None, **traced_ids(), **entry}


def describe_exception(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    """Only the first line of the message: PostgreSQL's later ones quote the row, contacts and all."""
    given = entry.pop("exc_info", None)
    error = sys.exception() if given is True else given[1] if isinstance(given, tuple) else given
    if isinstance(error, BaseException):
        entry["error"] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        entry["stack"] = [
            f"{each.filename}:{each.lineno}" for each in traceback.extract_tb(error.__traceback__)
        ]
    return entry
