"""What the shop must send again after a restore, and a gate that holds its other requests back meanwhile."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# Deliveries, holds and refunds, which go on as usual while there is something to lose.
_RESENDABLE = re.compile(r"/seller-orders/\w+/(delivered|hold)|/payments/\w+/refunds")
_IS_EXEMPT = ContextVar("is_exempt", default=False)


@dataclass(frozen=True, slots=True)
class SentRequest:
    method: str
    path: str
    body: bytes
    key: str
    reply: bytes


class RequestLog:
    def __init__(self) -> None:
        self._sent: list[SentRequest] | None = None  # None unless it is recording
        self._admits_resendable = self._admits_others = True
        self._in_flight = 0
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def admitted(self, path: str) -> AsyncIterator[None]:
        if _IS_EXEMPT.get():
            yield
            return
        while not (self._admits_resendable if _RESENDABLE.fullmatch(path) else self._admits_others):
            await self._changed.wait()
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._notify()

    def record(self, request: SentRequest) -> None:
        if self._sent is not None and _RESENDABLE.fullmatch(request.path):
            self._sent.append(request)

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        """The caller, and the tasks that it starts, pass the gate. It is open to all again afterwards."""
        token = _IS_EXEMPT.set(True)
        try:
            yield
        finally:
            _IS_EXEMPT.reset(token)
            self._admits_resendable = self._admits_others = True
            self._notify()

    async def start_recording(self) -> None:
        """From when this returns, nobody else sends a request that could not be sent again."""
        await self._close()
        self._sent, self._admits_resendable = [], True
        self._notify()

    async def stop_recording(self) -> list[SentRequest]:
        """From when this returns, nobody else sends anything."""
        await self._close()
        sent, self._sent = self._sent, None
        return sent or []

    async def _close(self) -> None:
        self._admits_resendable = self._admits_others = False
        while self._in_flight:
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
