"""Strict parsing of requests, with an error that names the field at fault."""

import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import msgspec

from ekbaar.core.errors import Invalid
from ekbaar.core.validation_errors import explain

T = TypeVar("T")

# PostgreSQL can store neither.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")

_MAX_ECHO = 200


def parse_body(body: bytes, shape: Any) -> Any:
    try:
        document = _DECODER.decode(body.removeprefix(BOM_UTF8).decode())
        if b"\\u" in body:  # Valid JSON can hold these characters only as escapes.
            require_storable("", document)
    except (ValueError, RecursionError) as error:
        raise Invalid("body", f"is not valid JSON in UTF-8 ({_echo(str(error))})") from None
    return _convert(document, shape)


def build_request(shape: type[T], **fields: object) -> T:
    """A request made of a command's arguments, held to the same limits as one sent to the API."""
    for name, value in fields.items():
        require_storable(name, value)
    return cast(T, _convert(fields, shape))


def require_storable(name: str, value: object) -> None:
    for field in _unstorable_fields(value, name):
        raise Invalid(_echo(field), "holds a NUL or half of a surrogate pair")


def _reject_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise Invalid(_echo(Counter(name for name, _ in pairs).most_common(1)[0][0]), "is given twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_reject_duplicates)


def _convert(document: object, shape: Any) -> Any:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        field, problem = explain(str(error), shape, document)
        raise Invalid(_echo(field) or "body", _UNSTORABLE.sub("?", problem[: 5 * _MAX_ECHO])) from None


def _unstorable_fields(value: object, path: str) -> Iterator[str]:
    match value:
        case str() if _UNSTORABLE.search(value):
            yield path.removeprefix(".") or "body"
        case list():
            for index, each in enumerate(value):
                yield from _unstorable_fields(each, f"{path}[{index}]")
        case dict():
            for name, each in value.items():
                yield from _unstorable_fields(name, f"{path}.{name}")
                yield from _unstorable_fields(each, f"{path}.{name}")


def _echo(text: str) -> str:
    return _UNSTORABLE.sub("?", text[:_MAX_ECHO])
