"""Every type of event and the fields of its data, from the OpenAPI document."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ekbaar.app.api.app import create_app
from ekbaar.app.api.schema.document import document_of
from manual.reference.markdown import one_line, one_of, table

_INTRODUCTION = """\
# Events

An event tells your programs that something has changed. See [the API](../api.md) for how to receive events, and
`/docs` on your own server for the objects that are nested in them.

Every event has these fields:"""

_Schema = dict[str, Any]


def blocks() -> Iterator[str]:
    document = json.loads(document_of(create_app()))
    schemas = document["components"]["schemas"]
    yield _INTRODUCTION
    yield _fields(schemas["Event"], schemas, list_choices=False)

    by_data = defaultdict(list)
    for event_type, webhook in document["webhooks"].items():
        event = schemas[_name(webhook["post"]["requestBody"]["content"]["application/json"]["schema"])]
        by_data[_name(event["properties"]["data"])].append((event_type, webhook["post"]["description"]))
    for data, events in by_data.items():
        subject = events[0][0].partition(".")[0]
        yield f"## {subject.title()} events"
        yield table(["Type", "When it is sent"], [(f"`{name}`", meaning) for name, meaning in events])
        yield f"Their `data` is a `{data}`:"
        yield _fields(schemas[data], schemas, list_choices=True)


def _fields(schema: _Schema, schemas: dict[str, _Schema], *, list_choices: bool) -> str:
    rows = []
    for name, field in schema["properties"].items():
        meaning = one_line(field["description"])
        if list_choices and (choices := _choices(field, schemas)):
            meaning += f" It may be {one_of(choices)}."
        rows.append((f"`{name}`", meaning))
    return table(["Field", "Meaning"], rows)


def _choices(field: _Schema, schemas: dict[str, _Schema]) -> list[str]:
    if "$ref" in field:
        field = schemas[_name(field)]
    nested = [choice for each in field.get("oneOf", []) for choice in _choices(each, schemas)]
    return [each for each in field.get("enum", nested) if each is not None]


def _name(reference: _Schema) -> str:
    return str(reference["$ref"].rpartition("/")[2])
