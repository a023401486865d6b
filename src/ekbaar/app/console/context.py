"""One request from an operator's browser: who sent it, and what it says."""

import hmac
import re
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import date
from hashlib import sha256
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

from litestar import Request
from litestar.datastructures import UploadFile

from ekbaar.app.services import Services
from ekbaar.core.bodies import require_storable
from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.core.money import paise_from_rupees
from ekbaar.infra.access.operators import NotAllowed, Operator, Role
from ekbaar.infra.access.sessions import Session
from ekbaar.infra.db.pool import Connection

S = TypeVar("S", bound=str)

ROOT = "/console"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_OUR_PAGE = re.compile(rf"{ROOT}(?:[/?][!-\[\]-~]*)?")
_FIRST_DAY, _LAST_DAY = date(2000, 1, 1), date(2999, 12, 31)
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True)
class File:
    name: str
    content_type: str
    content: bytes


class Fields(dict[str, str]):
    """A form's or a query's. A field that is blank is absent."""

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
    cookie: str  # the session's token; before signing in, a random one that only binds the forms
    session: Session | None = None
    query: Fields = field(default_factory=Fields)
    form: Fields = field(default_factory=Fields)
    files: dict[str, File] = field(default_factory=dict)
    refusal: ApiError | None = None  # of the form, which the page then shows again as it was typed

    @staticmethod
    def of(request: Request[Any, Any, Any]) -> "RequestContext":
        visit = RequestContext(request, "")
        visit.cookie = request.cookies.get(visit.cookie_name) or visit.services.runtime.new_token()
        return visit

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
        """Of the thing that the address names."""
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
        """Anywhere but plain HTTP on this very machine, the cookie travels only over TLS."""
        address = urlsplit(self.services.settings.public_url or "")
        return not (address.scheme == "http" and address.hostname in _LOOPBACK)

    @property
    def cookie_name(self) -> str:
        """The prefix keeps a neighbouring subdomain from planting one."""
        return "__Host-console" if self.is_secure else "console"

    @property
    def csrf_token(self) -> str:
        return hmac.digest(self.cookie.encode(), b"csrf", "sha256").hex()

    @property
    def form_key(self) -> str:
        """The same only for the same drawing of a form, filled in the same way."""
        files = [(each.name, sha256(each.content).hexdigest()) for each in self.files.values()]
        said = (self.request.url.path, sorted(self.query.items()), sorted(self.form.items()), files)
        return hmac.digest(self.cookie.encode(), repr(said).encode(), "sha256").hex()

    def may(self, role: str) -> bool:
        return self.operator.role.includes(Role(role))

    def reading(self) -> AbstractAsyncContextManager[Connection]:
        return self.services.staff.connection()

    def snapshot(self) -> AbstractAsyncContextManager[Connection]:
        return self.services.staff.snapshot_by_key()

    def link(self, **changes: object) -> str:
        """This page, with its query changed. It starts again from the top unless given a `cursor`."""
        query = {name: value for name, value in {**self.query, "cursor": None, **changes}.items() if value}
        return f"?{urlencode(query)}"

    def file(self, name: str) -> File:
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
                self.files[name] = File(
                    shown[:_MAX_NAME_LENGTH] or "upload", value.content_type, await value.read()
                )


def our_page(address: str | None) -> str:
    """So that a link cannot send somebody elsewhere once they have signed in."""
    return address if address and _OUR_PAGE.fullmatch(address) else ROOT
