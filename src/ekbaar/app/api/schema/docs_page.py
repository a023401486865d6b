"""The OpenAPI document as one page, at /docs. It has no scripts, and loads nothing from anywhere."""

import json
from collections import defaultdict
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from litestar import Litestar, MediaType, Request, Response, get

from ekbaar.app.api.request import PUBLIC
from ekbaar.app.api.schema.document import document_of

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
}


@get("/docs", include_in_schema=False, opt=PUBLIC, media_type=MediaType.HTML)
async def show(request: Request[Any, Any, Any]) -> Response[str]:
    return Response(_render(request.app), headers=_HEADERS)


@cache
def _render(app: Litestar) -> str:
    document, sections = json.loads(document_of(app)), defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            sections[operation["tags"][0]].append((method.upper(), path, operation))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((files("ekbaar.app.api.schema") / "docs.html").read_text("utf-8"))
    return template.render(document=document, sections=sections)
