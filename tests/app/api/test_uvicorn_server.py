import asyncio

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ekbaar.app.api import uvicorn_server
from ekbaar.app.api.server import listen
from ekbaar.core.errors import SetupError


async def no_content(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


async def start_and_stop(listener):
    async with uvicorn_server.running_uvicorn(no_content, listener, lame_duck_seconds=1, grace_seconds=1):
        pass


async def test_a_stopping_server_answers_a_connection_that_it_had_yet_to_accept(monkeypatch):
    monkeypatch.setattr(uvicorn_server, "_LISTENER_COPIES", 0)  # So it accepts nothing in the usual way.
    with listen("127.0.0.1", 0) as listener:
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n")
        await start_and_stop(listener)
    assert (await reader.read()).startswith(b"HTTP/1.1 204")
    writer.close()


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr(uvicorn.Server, "capture_signals"),
        lambda patch: patch.delattr(uvicorn.Server, "shutdown"),
        lambda patch: patch.setattr(uvicorn.Server, "__init__", lambda self, config: None),
        lambda patch: patch.setattr(HttpToolsProtocol, "__init__", lambda self, config: None),
    ],
    ids=["capture_signals", "shutdown", "server_state", "the protocol's arguments"],
)
async def test_a_uvicorn_whose_internals_have_changed_is_refused_at_start_up(monkeypatch, change):
    change(monkeypatch)
    with listen("127.0.0.1", 0) as listener, pytest.raises(SetupError, match=r"uvicorn .* is not supported"):
        await start_and_stop(listener)
