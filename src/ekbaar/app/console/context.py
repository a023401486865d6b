"""One request to the console: its session, query, form and uploads. Templates get it as `ctx`."""

import hmac
import re
from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

from litestar import Request
from litestar.datastructures import UploadFile

from ekbaar.app.services import Services
from ekbaar.core.bodies import require_storable
from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.core.money import paise_from_rupees
from ekbaar.infra.access.audit_log import record_operator_action
from ekbaar.infra.access.operators import NotAllowed, Operator, Role
from ekbaar.infra.access.sessions import Session
from ekbaar.infra.db.pool import Connection

S = TypeVar("S", bound=str)

ROOT = "/console"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CONSOLE_URL = re.compile(rf"{ROOT}(?:[/?][!-\[\]-~]*)?")
_FIRST_DAY, _LAST_DAY = date(2000, 1, 1), date(2999, 12, 31)
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    content_type: str
    content: bytes

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with NamedTemporaryFile() as copy:
            copy.write(self.content)
            copy.flush()
            yield Path(copy.name)


class Fields(dict[str, str]):
    """The fields of a form or a query string. A blank field counts as absent."""

    def text(self, name: str) -> str | None:
        return self.get(name, "").strip() or None

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise Invalid(name, "is required")
        return text

    def choice(self, name: str, choices: Collection[S]) -> S | None:
        if (text := self.text(name)) is None:
            return None
        for each in choices:
            if each == text:
                return each
        raise Invalid(name, f"must be one of {', '.join(choices)}")

    def day(self, name: str) -> date | None:
        if (text := self.text(name)) is None:
            return None
        try:
            if _FIRST_DAY <= (day := date.fromisoformat(text)) <= _LAST_DAY:
                return day
        except ValueError:
            pass
        raise Invalid(name, "must be a day, such as 2027-03-31")

    def hundredths(self, name: str) -> int | None:
        """Rupees as paise, or a percentage as basis points. A comma counts only where it groups digits."""
        if (text := self.text(name)) is None:
            return None
        try:
            return paise_from_rupees(
                re.sub(r"(?<=\d),(?=(?:\d\d,)*\d{3}(?!\d))", "", text.removeprefix("₹").strip())
            )
        except ValueError:
            raise Invalid(name, "must be a number with at most two decimals, such as 1,250.50") from None


@dataclass(slots=True)
class RequestContext:
    request: Request[Any, Any, Any]
    cookie: str  # the session's token; before signing in, a random one that only seeds the CSRF token
    session: Session | None = None
    query: Fields = field(default_factory=Fields)
    form: Fields = field(default_factory=Fields)
    files: dict[str, Upload] = field(default_factory=dict)
    error: ApiError | None = None  # from the submitted form, which the page shows again with its values

    @staticmethod
    def create(request: Request[Any, Any, Any]) -> "RequestContext":
        ctx = RequestContext(request, "")
        ctx.cookie = request.cookies.get(ctx.cookie_name) or ctx.services.runtime.new_token()
        return ctx

    @property
    def services(self) -> Services:
        return cast(Services, self.request.scope["state"]["services"])

    @property
    def operator(self) -> Operator:
        if self.session is None:
            raise NotAllowed("Sign in first.")
        return self.session.operator

    @property
    def id(self) -> str:
        """The `{id}` in the path."""
        return str(self.request.path_params["id"])

    @property
    def number(self) -> int:
        if not re.fullmatch("[0-9]{1,18}", self.id):
            raise NotFound("record numbered", self.id)
        return int(self.id)

    @property
    def cursor(self) -> str | None:
        return self.query.text("cursor")

    @property
    def is_secure(self) -> bool:
        """Whether the cookie needs TLS, which it does everywhere but on plain HTTP over loopback."""
        address = urlsplit(self.services.settings.public_url or "")
        return not (address.scheme == "http" and address.hostname in _LOOPBACK)

    @property
    def cookie_name(self) -> str:
        """The `__Host-` prefix stops a sibling subdomain from setting the cookie."""
        return "__Host-console" if self.is_secure else "console"

    @property
    def csrf_token(self) -> str:
        return hmac.digest(self.cookie.encode(), b"csrf", "sha256").hex()

    @property
    def form_key(self) -> str:
        """The form's idempotency key. It repeats only for the same rendered form with the same values."""
        files = [(each.name, sha256(each.content).hexdigest()) for each in self.files.values()]
        submitted = (self.request.url.path, sorted(self.query.items()), sorted(self.form.items()), files)
        return hmac.digest(self.cookie.encode(), repr(submitted).encode(), "sha256").hex()

    def now(self) -> datetime:
        return self.services.runtime.now()

    async def record_action(self, actor: str, subject_id: str, note: str) -> None:
        await record_operator_action(self.services.staff, actor, self.now(), subject_id, note)

    def has_role(self, role: str) -> bool:
        return self.operator.role.includes(Role(role))

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        return self.services.staff.connection()

    def snapshot(self) -> AbstractAsyncContextManager[Connection]:
        return self.services.staff.snapshot_by_key()

    def query_url(self, **changes: object) -> str:
        """This page's URL with a changed query. It goes back to the first page unless given a `cursor`."""
        query = {name: value for name, value in {**self.query, "cursor": None, **changes}.items() if value}
        return f"?{urlencode(query)}"

    def file(self, name: str) -> Upload:
        if name not in self.files:
            raise Invalid(name, "choose one first")
        return self.files[name]

    def read_query(self) -> None:
        self.query = Fields(self.request.query_params.multi_items())
        require_storable("", {**self.query, **self.request.path_params})

    async def read_form(self) -> None:
        if self.request.content_type[0] != "multipart/form-data":
            self.form = Fields(parse_qsl((await self.request.body()).decode(errors="replace")))
            return
        for name, value in (await self.request.form()).multi_items():
            if not isinstance(value, UploadFile):
                self.form[name] = str(value or "")
            elif value.filename:
                shown = "".join(filter(str.isprintable, re.split(r"[/\\]", value.filename)[-1]))
                self.files[name] = Upload(
                    shown[:_MAX_NAME_LENGTH] or "upload", value.content_type, await value.read()
                )


def safe_next_url(address: str | None) -> str:
    """Only a console URL is accepted, which prevents an open redirect after signing in."""
    return address if address and _CONSOLE_URL.fullmatch(address) else ROOT
