"""The OpenAPI document, served at /schema/openapi.json."""

from copy import deepcopy
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Request, Router
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.routes import HTTPRoute

from ekbaar.app.api.examples import EXAMPLES
from ekbaar.app.api.problems import MEDIA_TYPE, Problem
from ekbaar.app.api.request import PUBLIC

_PROBLEM = {
    "description": "The request was refused, and `code` says why.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_TRY_LATER = _PROBLEM | {
    "description": "Send the same request again later. `code` says why.",
    "headers": {"Retry-After": {"description": "How many seconds to wait.", "schema": {"type": "integer"}}},
}
_FILE = {"schema": {"type": "string", "format": "binary"}}


class _Document(JsonRenderPlugin):
    """Adds what Litestar cannot see: each call's scope, our own error format, and whole example bodies.

    A handler names the media types of a file that it `takes` as its body, or that it `also_gives`.
    """

    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        document = deepcopy(openapi_schema)
        document["components"]["schemas"] |= msgspec.json.schema_components([Problem])[1]
        for route in request.app.routes:
            if isinstance(route, HTTPRoute):
                for method, operation in document["paths"].get(route.path_format, {}).items():
                    _complete(operation, route.route_handler_map[method.upper()][0])
        return msgspec.json.encode(document)


def _complete(operation: dict[str, Any], handler: HTTPRouteHandler) -> None:
    operation["responses"].pop("400", None)
    operation["responses"] |= {"4XX": _PROBLEM, "429": _TRY_LATER, "503": _TRY_LATER}
    operation["summary"] = handler.handler_name.replace("_", " ").capitalize()
    ways_in = {"key": handler.opt["scope"], "operator": handler.opt["role"]}
    operation["security"] = [{scheme: [needed]} for scheme, needed in ways_in.items() if needed]
    if data := handler.parsed_fn_signature.parameters.get("data"):
        operation["requestBody"]["content"]["application/json"]["example"] = EXAMPLES[data.annotation]
    if takes := handler.opt.get("takes"):
        operation["requestBody"] = {"required": True, "content": dict.fromkeys(takes, _FILE)}
    if also_gives := handler.opt.get("also_gives"):
        operation["responses"]["200"]["content"] |= dict.fromkeys(also_gives, _FILE)


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="Ekbaar",
        version=version("ekbaar"),
        description="The payment backend of an Indian marketplace. Every amount is in whole paise.",
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
        components=Components(
            security_schemes=dict.fromkeys(("key", "operator"), SecurityScheme(type="http", scheme="bearer"))
        ),
        openapi_router=Router("/schema", route_handlers=[], include_in_schema=False, opt=PUBLIC),
        render_plugins=[_Document()],
    )
