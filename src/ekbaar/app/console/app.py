"""The console's own Litestar application. It shares a port with the API, but not its routes or authentication."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import structlog
from litestar import Litestar, Request, Response, get
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler

from ekbaar.app.console import pages
from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.app.console.rendering import STYLESHEET, STYLESHEET_PATH, render_error
from ekbaar.app.console.routing import ROUTES

log = structlog.get_logger()


# Importing a module of pages registers its routes.
for module in iter_modules(pages.__path__, f"{pages.__name__}."):
    import_module(module.name)


def is_for_console(path: str) -> bool:
    return path == ROOT or path.startswith(f"{ROOT}/")


@get(STYLESHEET_PATH)
async def stylesheet() -> Response[bytes]:
    return Response(
        STYLESHEET, media_type="text/css", headers={"Cache-Control": "max-age=31536000, immutable"}
    )


def _error_page(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    ctx = RequestContext.create(request)
    match error:
        case HTTPException(status_code=413):
            return render_error(ctx, 413, "That is more than this form takes, so nothing was done.")
        case HTTPException(status_code=404 | 405):
            return render_error(ctx, 404, "There is no such page.")
        case HTTPException(status_code=status) if status < 500:
            return render_error(ctx, status, "The form could not be read, so nothing was done.")
    log.error("page failed", method=request.method, route=request.scope.get("path_template"), exc_info=error)
    return render_error(ctx, 500, "Ekbaar failed, and has logged why.")


@cache
def create_console(*extra_routes: HTTPRouteHandler, sign_in_warning: str | None = None) -> Litestar:
    return Litestar(
        [*ROUTES, *extra_routes, stylesheet],
        path=ROOT,
        opt={"sign_in_warning": sign_in_warning},
        exception_handlers={Exception: _error_page},
        openapi_config=None,
        logging_config=None,
    )
