"""Plays a gateway for text messages. It takes what Apprise's `json://` sends, and keeps the latest in memory."""

from collections import deque
from dataclasses import dataclass, field

import msgspec
from aiohttp import web
from msgspec import Struct

from ekbaar.sandbox.control_routes import ControlRoutes

_KEPT = 1000


class _Sms(Struct, frozen=True):
    to: str
    message: str


class _Outage(Struct, frozen=True, forbid_unknown_fields=True):
    is_down: bool


@dataclass
class SmsGateway(ControlRoutes):
    is_down: bool = False
    sent: deque[_Sms] = field(default_factory=lambda: deque(maxlen=_KEPT))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/sms", self._send),
            self.json_route("GET", "sms", self._list),
            self.post("sms", _Outage, self._switch),
        ]

    async def _send(self, http: web.Request) -> web.Response:
        if self.is_down:
            raise web.HTTPServiceUnavailable
        try:
            self.sent.append(msgspec.json.decode(await http.read(), type=_Sms))
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.Response()

    async def _list(self, _: bytes) -> object:
        return {"is_down": self.is_down, "items": list(self.sent)}

    async def _switch(self, outage: _Outage) -> object:
        self.is_down = outage.is_down
        return outage
