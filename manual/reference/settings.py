"""Every setting, from the models in `ekbaar.core.settings` and the docstrings of their fields."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import time
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ekbaar.core.money import format_paise
from ekbaar.core.settings import BANK_FILE, BankFileSettings, Settings
from manual.reference.markdown import bounds, one_of, paragraphs
from manual.reference.source import docstring_of

_INTRODUCTION = """\
# Settings

Ekbaar reads its settings from `EKBAAR_*` variables first. It then reads `ekbaar.toml` in the current folder, or
the file that `EKBAAR_CONFIG` names. An unknown name in the file is refused. A process reads its settings when it
starts.

```toml
shop_name = "Mela"

[risk]
applications = { reporting = 600 }
```

In a variable, join nested names with `__`, and write a list or a table as JSON. These say the same as the file
above:

```sh
export EKBAAR_SHOP_NAME=Mela
export EKBAAR_RISK__APPLICATIONS='{"reporting": 600}'
```

A name that ends in `_paise` is an amount in paise, and one that ends in `_bps` is in hundredths of a percent.

A dev stack supplies its own database, keys, providers, `public_url` and the bank accounts `main` and `cashfree`.
It takes the rest from your settings. Unless you set them, its `home_state` is 29 and its `company` is a sample.

Anywhere else, `ekbaar serve` and `ekbaar worker` refuse a secret that is missing, shorter than 16 characters, or
plainly a sample. Only [a rehearsal](../guides/go-live.md) may use the sandbox's keys.

## General"""


@dataclass(frozen=True)
class _Section:
    model: type[BaseModel]
    path: tuple[str, ...] = ()
    is_in_list: bool = False  # No variable can name a field of a list's item.


def blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield from _describe(_Section(Settings))


def _describe(section: _Section) -> Iterator[str]:
    """Its own settings, and then the sections inside it."""
    fields = section.model.model_fields
    inner = {
        name: list(_sections_in(field.annotation, (*section.path, name))) for name, field in fields.items()
    }
    for name, field in fields.items():
        if not inner[name]:
            yield f"### `{'.'.join([*section.path, name])}`"
            yield from paragraphs(docstring_of(section.model, name))
            yield " ".join(filter(None, [_default(name, field), _allowed(field), _variable(section, name)]))
    for name, sections in inner.items():
        for each in sections:
            if each.model is BankFileSettings:
                yield f"## `{'.'.join(each.path)}`"
                yield from paragraphs(each.model.__doc__ or "")
            else:
                yield f"## `{'.'.join([*section.path, name])}`"
                yield from paragraphs(docstring_of(section.model, name))
            if each.is_in_list:
                yield f"Variable: `{_variable_name(each.path)}`, with the whole list as JSON."
            yield from _describe(each)


def _sections_in(kind: Any, path: tuple[str, ...], *, is_in_list: bool = False) -> Iterator[_Section]:
    if kind is BankFileSettings:
        yield _Section(kind, (*path[:-1], BANK_FILE))
    elif get_origin(kind) is dict:
        key, value = get_args(kind)
        yield from _sections_in(value, (*path, "NAME" if key is str else "METHOD"))
    elif get_origin(kind) is not None:
        for each in get_args(kind):
            yield from _sections_in(each, path, is_in_list=get_origin(kind) is list)
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        yield _Section(kind, path, is_in_list)


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "Required."
    match field.default:
        case None:
            return "Not set by default."
        case list() | tuple() | dict() | frozenset() if not field.default:
            return "Empty by default."
        case int(paise) if paise and name.endswith("_paise"):
            return f"Default: `{paise}`, which is {format_paise(paise)}."
        case time():
            return f'Default: `"{field.default:%H:%M}"`.'
        case Path():
            return f'Default: `"{field.default}"`.'
    return f"Default: `{json.dumps(field.default)}`."


def _allowed(field: FieldInfo) -> str:
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal and get_origin(field.annotation) is not dict:
            return f"It may be {one_of(map(json.dumps, get_args(kind)))}."
    limits = {
        name: getattr(each, name)
        for each in field.metadata
        for name in ("ge", "gt", "le")
        if hasattr(each, name)
    }
    if "gt" in limits:
        return f"Over {limits['gt']}" + (f", and at most {limits['le']}." if "le" in limits else ".")
    return bounds(limits.get("ge"), limits.get("le"))


def _variable(section: _Section, name: str) -> str:
    return "" if section.is_in_list else f"Variable: `{_variable_name((*section.path, name))}`."


def _variable_name(path: tuple[str, ...]) -> str:
    return "EKBAAR_" + "__".join(path).upper()
