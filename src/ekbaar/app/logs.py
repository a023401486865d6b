"""Structured logging: one JSON line for each event, on standard error."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

import structlog
from structlog.typing import EventDict, WrappedLogger

from ekbaar.core.tracing import traced_ids

_ENCODER = json.JSONEncoder(default=repr)


def configure_logging(level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[_format_line],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=_format_line))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def log_uncaught_exceptions() -> None:
    """Python would print these as plain text."""

    def log_uncaught(hook: Any) -> None:
        structlog.get_logger().error("uncaught", exc_info=hook.exc_value)

    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = log_uncaught


def describe_exception(entry: EventDict) -> EventDict:
    """Only the first line of the message: PostgreSQL's later ones quote the row, contacts and all."""
    given = entry.pop("exc_info", None)
    error = sys.exception() if given is True else given[1] if isinstance(given, tuple) else given
    if isinstance(error, BaseException):
        entry["error"] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        entry["stack"] = [
            f"{each.filename}:{each.lineno}" for each in traceback.extract_tb(error.__traceback__)
        ]
    return entry


def _format_line(_: WrappedLogger, level: str, entry: EventDict) -> str:
    """The time goes first, so that `sort` merges the logs of many processes."""
    head = {
        "timestamp": datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z"),
        "level": "error" if level == "exception" else level,
        "event": None,
    }
    return _ENCODER.encode({**head, **traced_ids(), **describe_exception(entry)})
