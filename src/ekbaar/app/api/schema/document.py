"""The OpenAPI document, served at /schema/openapi.json."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec
from litestar import Litestar, Request, Router
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.routes import HTTPRoute

from ekbaar.app.api.problems import MEDIA_TYPE, Problem
from ekbaar.app.api.request import PUBLIC
from ekbaar.app.api.schema.events import add_webhooks
from ekbaar.app.api.schema.examples import EXAMPLES
from ekbaar.app.api.signatures import signature_of
from ekbaar.backoffice.reports.catalogue import CATALOGUE

_PROBLEM = {
    "description": "The request was refused, and `code` says why.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_TRY_LATER = _PROBLEM | {
    "description": "Send the same request again later. `code` says why.",
    "headers": {"Retry-After": {"description": "How many seconds to wait.", "schema": {"type": "integer"}}},
}
_FILE = {"schema": {"type": "string", "format": "binary"}}
_PORTALS_JSON = {"schema": {"description": "In the format of the portal that takes it."}}

# Litestar names a page's schema after the module of its items, so moving a class would rename it in generated clients.
_PAGE_NAME = re.compile(r"Page_ekbaar[\w.]*\.(\w+)_")
# These were released under such names, and keep them wherever the class lives. Any other is named as `BankFilePage` is.
_RELEASED_PAGES = """
    access.trail.TrailEntry approvals.desk.ApprovalView cases.queue.CaseView events.outbox.Event
    events.subscribers.Delivery events.subscribers.SubscriberView ledger.balances.Balance
    ledger.journals.Journal ledger.months.MonthLock ledger.statements.StatementLine payments.views.CheckoutView
    payments.views.DisputeView payouts.pauses.Pause payouts.records.PayoutView payouts.records.Run
    providers.routing.RouteView recon.bank_rules.BankRule recon.batches.BatchView recon.originals.Original
    recon.runs.ReconRun reports.catalogue.ReportView retention.erasures.ErasureView sellers.records.SellerView
    tax.rates.Rate
""".split()  # noqa: SIM905


class _Document(JsonRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        return document_of(request.app).encode()


@cache
def document_of(app: Litestar) -> str:
    """Adds what Litestar cannot see: each call's scope, our own error format, meanings, examples and events.

    A handler names the media types of a file that it `takes` as its body, or that it `also_gives`.
    """
    meanings = tomllib.loads((files("ekbaar.app.api.schema") / "descriptions.toml").read_text("utf-8"))
    document = json.loads(msgspec.json.encode(app.openapi_schema.to_schema()), object_hook=_without_ellipsis)
    document["components"]["schemas"] |= msgspec.json.schema_components([Problem])[1]
    for name, schema in document["components"]["schemas"].items():
        _describe(schema.get("properties", {}).items(), meanings["fields"] | meanings.get(name, {}))
    for route in app.routes:
        if isinstance(route, HTTPRoute):
            handlers = {method: each for each in route.route_handlers for method in each.http_methods}
            for method, operation in document["paths"].get(route.path_format, {}).items():
                _complete(operation, handlers[method.upper()])
                bare = [each for each in operation.get("parameters", []) if not each.get("description")]
                _describe([(each["name"], each) for each in bare], meanings["parameters"])
    add_webhooks(document)
    return _PAGE_NAME.sub(_stable_page_name, msgspec.json.encode(document).decode())


def _without_ellipsis(node: dict[str, Any]) -> dict[str, Any]:
    """Litestar takes the `...` of `tuple[X, ...]` for a second type of item, which allows anything."""
    match node.get("oneOf"):
        case [only, other] if other == {}:
            del node["oneOf"]
            node |= only
    return node


def _describe(named: Iterable[tuple[str, dict[str, Any]]], meanings: Mapping[str, str]) -> None:
    for name, each in named:
        if name in meanings:
            each["description"] = f"{meanings[name]} {each.get('description', '')}".strip()


def _report_parameters() -> list[dict[str, object]]:
    reports, about = defaultdict[str, list[str]](list), {}
    for report in CATALOGUE:
        for each in report.parameters:
            reports[each.name].append(report.name)
            about[each.name] = each.about
    return [
        {
            "name": name,
            "in": "query",
            "description": f"For {', '.join(names)}: {about[name]}.",
            "schema": {"type": "string"},
        }
        for name, names in reports.items()
    ]


def _stable_page_name(generated: re.Match[str]) -> str:
    released = next((each for each in _RELEASED_PAGES if each.endswith(f".{generated[1]}")), None)
    return f"Page_ekbaar.{released}_" if released else f"{generated[1]}Page"


def _complete(operation: dict[str, Any], handler: HTTPRouteHandler) -> None:
    operation["responses"].pop("400", None)
    operation["responses"] |= {"4XX": _PROBLEM, "429": _TRY_LATER, "503": _TRY_LATER}
    operation["summary"] = handler.handler_name.replace("_", " ").capitalize()
    schemes = {"key": handler.opt["scope"], "operator": handler.opt["role"]}
    operation["security"] = [{scheme: [needed]} for scheme, needed in schemes.items() if needed]
    if handler.opt.get("takes_client_token"):
        operation["security"] = [{"client_token": []}]
    if handler.opt.get("checks_own_query"):
        operation["parameters"] += _report_parameters()
    if body := signature_of(handler).body:
        operation["requestBody"]["content"]["application/json"]["example"] = EXAMPLES[body]
    if takes := handler.opt.get("takes"):
        operation["requestBody"] = {"required": True, "content": dict.fromkeys(takes, _FILE)}
    if also_gives := handler.opt.get("also_gives"):
        operation["responses"]["200"]["content"] |= {
            each: _PORTALS_JSON if each == "application/json" else _FILE for each in also_gives
        }


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="Ekbaar",
        version=version("ekbaar"),
        description="The payment backend of an Indian marketplace. Every amount is in whole paise.",
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
        components=Components(
            security_schemes=dict.fromkeys(
                ("key", "operator", "client_token"), SecurityScheme(type="http", scheme="bearer")
            )
        ),
        openapi_router=Router("/schema", route_handlers=[], include_in_schema=False, opt=PUBLIC),
        render_plugins=[_Document()],
    )
