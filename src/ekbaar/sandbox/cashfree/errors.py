"""Cashfree's error replies."""

from collections.abc import Mapping

from ekbaar.sandbox.wire import BadField, MissingField, Rejected, Reply, json_reply

_RATE_LIMIT_HEADERS = {
    "x-ratelimit-limit": "200",
    "x-ratelimit-remaining": "0",
    "x-ratelimit-retry": "2",
    "x-ratelimit-type": "app_id",
}


def refused(status: int, code: str, message: str, kind: str = "invalid_request_error") -> Rejected:
    return Rejected(_error(status, code, message, kind))


def not_found(thing: str) -> Rejected:
    return refused(404, f"{thing}_not_found", f"{thing} does not exist")


def for_field(bad: BadField) -> Reply:
    ending = "missing" if isinstance(bad, MissingField) else "invalid"
    return refused(400, f"{bad.field}_{ending}", f"{bad.field} : {bad.problem}").reply


def for_status(status: int) -> Reply:
    match status:
        case 400:
            return _error(400, "request_failed", "bad request", "invalid_request_error")
        case 401:
            return _error(401, "request_failed", "authentication Failed", "authentication_error")
        case 429:
            return _error(429, "request_failed", "Too many requests", "rate_limit_error", _RATE_LIMIT_HEADERS)
        case _:
            return _error(status, "internal_error", "internal Server Error", "api_error")


def _error(
    status: int, code: str, message: str, kind: str, headers: Mapping[str, str] | None = None
) -> Reply:
    return json_reply({"message": message, "code": code, "type": kind}, status, headers)
