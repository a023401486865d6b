"""msgspec's validation errors in our own words, each with the way out."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import inspect

from ekbaar.core.fields import PATTERN_DESCRIPTIONS

_WHERE = re.compile(r"(?P<problem>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>.*)`)?", re.S)
_NAMED_FIELD = re.compile(r"Object (?P<fault>missing required|contains unknown) field `(?P<name>.*)`", re.S)
_LIMIT = re.compile(r"Expected `(\w+)` (of length )?([<>]=?) (\S+)")
_WRONG_TYPE = re.compile(r"Expected `(.+)`, got `.+`")
_COMPARISONS = {"<=": "at most", ">=": "at least", "<": "under", ">": "over"}
_UNITS = {"str": "character", "array": "item", "object": "key"}
_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
    "datetime": "a time",
    "date": "a day",
}
_FORMATS = {
    "RFC3339 encoded datetime": "a time with its zone, such as 2027-03-31T18:30:00+05:30",
    "with a timezone": "a time with its zone, such as 2027-03-31T18:30:00+05:30",
    "RFC3339 encoded date": "a day, such as 2027-03-31",
}


def explain(message: str, shape: Any, document: object) -> tuple[str, str]:
    """The field at fault, and its problem."""
    where = _WHERE.fullmatch(message)
    problem, path = (where["problem"], where["path"] or "") if where else (message, "")
    if named := _NAMED_FIELD.fullmatch(problem):
        fault = "is required" if named["fault"] == "missing required" else "is not a field of this request"
        return f"{path}.{named['name']}".removeprefix("."), fault
    tag = document.get("kind") if isinstance(document, dict) and path != "kind" else None
    return path, in_our_words(problem, shape, re.findall(r"[a-z_]+", path), tag)


def in_our_words(problem: str, shape: Any, path: list[str] | None = None, tag: object = None) -> str:
    """`path` leads from `shape` to the value, and `tag` picks one of several requests."""
    if description := PATTERN_DESCRIPTIONS.get(problem.partition("matching regex ")[2]):
        return f"is not valid. {description}"
    if problem.startswith(("Invalid enum value", "Invalid value")):
        choices = dict.fromkeys(_choices(inspect.type_info(shape), path or [], tag))
        return f"must be one of {', '.join(choices)}"
    if limit := _LIMIT.fullmatch(problem):
        kind, is_length, comparison, bound = limit.groups()
        unit = f" {_UNITS[kind]}{'s' * (bound != '1')}" if is_length else ""
        return f"must {'have' if is_length else 'be'} {_COMPARISONS[comparison]} {bound}{unit}"
    if wrong := _WRONG_TYPE.fullmatch(problem):
        return f"must be {' or '.join(_TYPES.get(each, each) for each in wrong[1].split(' | '))}"
    return next((f"must be {words}" for sign, words in _FORMATS.items() if sign in problem), problem)


def _choices(kind: inspect.Type, path: list[str], tag: object) -> Iterator[str]:
    match kind:
        case inspect.Metadata():
            yield from _choices(kind.type, path, tag)
        case inspect.UnionType():
            for each in kind.types:
                yield from _choices(each, path, tag)
        case inspect.CollectionType():
            yield from _choices(kind.item_type, path, tag)
        case inspect.StructType() if path == [kind.tag_field]:
            yield str(kind.tag)
        case inspect.StructType() if path and (tag is None or kind.tag in (None, tag)):
            for field in kind.fields:
                if field.encode_name == path[0]:
                    yield from _choices(field.type, path[1:], None)
        case inspect.LiteralType():
            yield from map(str, kind.values)
        case inspect.EnumType():
            yield from (str(each.value) for each in kind.cls)
