"""Every code of error that the API gives, from the subclasses of `ApiError`.

An error is described by its class's docstring, or else by its `message`.
"""

from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus

from ekbaar.app.api.problems import _STATUSES
from ekbaar.core.errors import ApiError
from manual.reference.markdown import one_line, table
from manual.reference.source import Undescribed, subclasses

_INTRODUCTION = """\
# Errors

A refused request gets an RFC 9457 problem. Have your program read its `code`, which is stable. `detail` is for
people, and some codes add fields of their own.

```json
{
  "type": "about:blank",
  "title": "Conflict",
  "status": 409,
  "code": "amount_mismatch",
  "detail": "amount_paise: the checkout's total is 149900.",
  "field": "amount_paise",
  "amount_paise": 149900
}
```

After a 429 or a 503, wait for as many seconds as `Retry-After` says, and send the same request again with the same
`Idempotency-Key`. See [the API](../api.md) for the rules that all calls share."""

# The web framework and nginx give these, so they have no class.
_WITHOUT_CLASS = {
    (405, "method_not_allowed"): "The path does not take this HTTP method.",
    (413, "body_too_large"): "The body is over that call's limit, which `detail` gives.",
    (500, "internal_error"): "Ekbaar failed, and has logged why. It is safe to send the same request again.",
    (
        503,
        "unreachable",
    ): "nginx got no answer from any server. Ekbaar may or may not have acted, so send the "
    "same request again.",
}
# Python 3.13 renamed this one, and the page must not depend on the version that writes it.
_PHRASES = {413: "Content Too Large"}


def blocks() -> Iterator[str]:
    yield _INTRODUCTION
    meanings: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (status, code), meaning in _WITHOUT_CLASS.items():
        meanings[status][code].append(meaning)
    for error in subclasses(ApiError):
        # One with no status belongs to the console's sign-in pages.
        statuses = [status for kind, status in _STATUSES if issubclass(error, kind)]
        if statuses and "code" in vars(error):
            words = error.__doc__ or vars(error).get("message")
            meanings[statuses[0]][error.code] += [one_line(words)] if words else []
    for status, codes in sorted(meanings.items()):
        if missing := [code for code, texts in codes.items() if not texts]:
            raise Undescribed(f"the error {missing[0]}")
        yield f"## {status} {_PHRASES.get(status) or HTTPStatus(status).phrase}"
        rows = [(f"`{code}`", "<br>".join(texts)) for code, texts in sorted(codes.items())]
        yield table(["Code", "What happened, and what to do"], rows)
