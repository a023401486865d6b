"""The OpenAPI document, served at /schema/openapi.json."""

import re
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
from ekbaar.app.api.signatures import signature_of

_PROBLEM = {
    "description": "The request was refused, and `code` says why.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_TRY_LATER = _PROBLEM | {
    "description": "Send the same request again later. `code` says why.",
    "headers": {"Retry-After": {"description": "How many seconds to wait.", "schema": {"type": "integer"}}},
}
_FILE = {"schema": {"type": "string", "format": "binary"}}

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
    """Adds what Litestar cannot see: each call's scope, our own error format, and whole example bodies.

    A handler names the media types of a file that it `takes` as its body, or that it `also_gives`.
    """

    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        document = deepcopy(openapi_schema)
        document["components"]["schemas"] |= msgspec.json.schema_components([Problem])[1]
        for route in request.app.routes:
            if isinstance(route, HTTPRoute):
                handlers = {method: each for each in route.route_handlers for method in each.http_methods}
                for method, operation in document["paths"].get(route.path_format, {}).items():
                    _complete(operation, handlers[method.upper()])
        return _PAGE_NAME.sub(_stable_page_name, msgspec.json.encode(document).decode()).encode()


def _stable_page_name(generated: re.Match[str]) -> str:
    released = next((each for each in _RELEASED_PAGES if each.endswith(f".{generated[1]}")), None)
    return f"Page_ekbaar.{released}_" if released else f"{generated[1]}Page"


def _complete(operation: dict[str, Any], handler: HTTPRouteHandler) -> None:
    operation["responses"].pop("400", None)
    operation["responses"] |= {"4XX": _PROBLEM, "429": _TRY_LATER, "503": _TRY_LATER}
    operation["summary"] = handler.handler_name.replace("_", " ").capitalize()
    schemes = {"key": handler.opt["scope"], "operator": handler.opt["role"]}
    operation["security"] = [{scheme: [needed]} for scheme, needed in schemes.items() if needed]
    if body := signature_of(handler).body:
        operation["requestBody"]["content"]["application/json"]["example"] = EXAMPLES[body]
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
