"""What a handler takes, read from its annotations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from litestar.handlers import HTTPRouteHandler
from litestar.params import ParameterKwarg, QueryParameter


@dataclass(frozen=True, slots=True)
class Signature:
    body: Any  # the type of its `data` argument, or None
    parameters: Mapping[str, ParameterKwarg]  # from the path, query and headers, by argument name
    query: Mapping[str, bool]  # by the name that callers use: whether it may be repeated
    kinds: Mapping[str, Any]  # each parameter's type, by both of its names


@cache
def signature_of(handler: HTTPRouteHandler) -> Signature:
    hints = get_type_hints(handler.fn, include_extras=True)
    annotated = {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Annotated}
    parameters, query, kinds = {}, {}, {}
    for name, (kind, *_, parameter) in annotated.items():
        if isinstance(parameter, ParameterKwarg):
            parameters[name] = parameter
            kinds[name] = kinds[parameter.name or name] = kind
        if isinstance(parameter, QueryParameter):
            query[parameter.name or name] = any(get_origin(each) is list for each in (kind, *get_args(kind)))
    return Signature(annotated["data"][0] if "data" in annotated else None, parameters, query, kinds)
