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

These are the values of `code` in a refused request's reply, by HTTP status. Some errors add fields of their own, which
are named here. [The API](../api.md#errors) shows a reply, and says when to send a request again."""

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
