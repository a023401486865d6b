"""Calls the handlers marked `hot=True` directly, since Litestar's dispatch adds about 6% to a payment's CPU time.

Nothing here knows a route or a rule. It runs the same `guard`, handler and `problem_response` as Litestar, and
leaves to Litestar any request whose path or headers need normalising or refusing. It runs no other Litestar hook, and
refuses to start if a hot handler has one. So a check that must hold for every route belongs in `guard`.
"""

import re
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from litestar import Litestar, Response
from litestar.handlers import HTTPRouteHandler
from litestar.params import HeaderParameter
from litestar.routes import HTTPRoute
from litestar.types import ASGIApp

from ekbaar.app.api.guard import guard
from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import ApiRequest
from ekbaar.app.api.signatures import signature_of

_HOOKS = ("guards", "middleware", "dependencies", "after_request", "after_response", "before_send")


@dataclass(frozen=True, slots=True)
class _HotRoute:
    handler: HTTPRouteHandler
    template: str
    path: re.Pattern[str]
    headers: Mapping[str, tuple[str, re.Pattern[str]]]  # by argument name: the header, and its valid values


def with_direct_dispatch(app: Litestar) -> ASGIApp:
    routes = [
        _hot_route(route.path_format, handler)
        for route in app.routes
        if isinstance(route, HTTPRoute)
        for handler in route.route_handlers
        if handler.opt.get("hot")
    ]

    def dispatch(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        for route in routes:
            if scope["method"] in route.handler.http_methods and (
                path := route.path.fullmatch(scope["path"])
            ):
                scope.update(
                    route_handler=route.handler, path_template=route.template, path_params=path.groupdict()
                )
                request = ApiRequest(scope, receive, send)
                if (arguments := _arguments(route, request)) is not None:
                    return _respond(route.handler, request, arguments)
        return app(scope, receive, send)

    return dispatch


def _hot_route(template: str, handler: HTTPRouteHandler) -> _HotRoute:
    signature = signature_of(handler)
    if signature.query:
        raise TypeError(f"{handler.handler_name} takes query parameters, so it cannot be hot.")
    # The layers are the application, each router and the handler itself.
    skipped = [hook for hook in _HOOKS for layer in handler.ownership_layers if getattr(layer, hook, None)]
    if handler.resolve_before_request() is not guard:
        skipped.append("before_request")
    if skipped:
        raise TypeError(f"{handler.handler_name} cannot be hot, since its {skipped[0]} would not run.")
    path = re.sub(r"{(\w+)}", r"(?P<\1>[a-z0-9_]+)", template)
    headers = {
        argument: (each.name or argument, re.compile(each.pattern or ".+"))
        for argument, each in signature.parameters.items()
        if isinstance(each, HeaderParameter)
    }
    return _HotRoute(handler, template, re.compile(path), headers)


def _arguments(route: _HotRoute, request: ApiRequest) -> dict[str, Any] | None:
    """None if a header is missing or invalid."""
    arguments = dict(request.path_params)
    for argument, (name, valid) in route.headers.items():
        arguments[argument] = value = request.headers.get(name, "")
        if not valid.fullmatch(value):
            return None
    return arguments


async def _respond(handler: HTTPRouteHandler, request: ApiRequest, arguments: dict[str, Any]) -> None:
    status, headers = handler.status_code, [(b"content-type", b"application/json")]
    try:
        await guard(request)
        if signature_of(handler).body:
            arguments["data"] = await request.json()
        result = await handler.fn(request=request, **arguments)
        if isinstance(result, Response):
            status = result.status_code or status
            headers += [(name.lower().encode(), value.encode()) for name, value in result.headers.items()]
            result = result.content
        body = msgspec.json.encode(result)
    except Exception as error:
        problem = problem_response(request, error).to_asgi_response(None, request)
        await problem(request.scope, request.receive, request.send)
        return
    headers.append((b"content-length", b"%d" % len(body)))
    await request.send({"type": "http.response.start", "status": status, "headers": headers})
    await request.send({"type": "http.response.body", "body": body, "more_body": False})
