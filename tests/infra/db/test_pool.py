import asyncio
from contextlib import closing
from urllib.parse import urlsplit

import asyncpg
import pytest

from ekbaar.app.services import open_services
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import new_encryption_key
from ekbaar.infra.db.pool import DatabaseUnavailable, open_database, require_prompt_notices
from ekbaar.infra.db.roles import service_url

WARN = "DO $$ BEGIN RAISE WARNING 'careful'; END $$"


async def test_asyncpg_calls_a_log_listener_before_the_statement_returns(database):
    """asyncpg does not promise it. Without it, a commit that the standby lacks could be reported as safe."""
    messages = []

    def listen(_, message):
        messages.append((message.message, message.server_source_filename))

    async with database.connection() as connection:
        connection.add_log_listener(listen)
        await connection.execute(WARN)
        assert messages == [("careful", "pl_exec.c")]
        connection.remove_log_listener(listen)


async def test_the_check_of_notices_passes_for_the_service_role(database, database_url):
    async with open_database(service_url(database_url)) as restricted:
        await require_prompt_notices(restricted)


@pytest.mark.parametrize("fault", ["late", "no source file"])
async def test_nothing_starts_if_asyncpg_delays_or_strips_notices(database, database_url, monkeypatch, fault):
    process = asyncpg.Connection._process_log_message

    def faulty(connection, fields, query):
        if fault == "late":
            asyncio.get_running_loop().call_later(60, process, connection, fields, query)
        else:
            process(connection, {name: value for name, value in fields.items() if name != "F"}, query)

    monkeypatch.setattr(asyncpg.Connection, "_process_log_message", faulty)
    with pytest.raises(SetupError, match="does not pass on the server's warnings"):
        async with open_services(database_url, Runtime(), Settings(encryption_keys=[new_encryption_key()])):
            pass


async def test_a_transaction_cannot_be_started_in_a_way_that_a_pooler_would_break(database):
    async with database.connection() as connection:
        with pytest.raises(TypeError, match=r"Database\.transaction"):
            connection.transaction()


async def test_an_aborted_connection_goes_back_to_the_pool_without_a_warning(database, recwarn):
    async with database.connection() as connection:
        connection._protocol.abort()  # as asyncpg does on a protocol error, without clearing its listeners
    assert [str(each.message) for each in recwarn] == []
    await database.ping()


async def test_a_server_that_stops_just_as_we_connect_is_unavailable(database_url):
    """It sends an error to the idle connection, and hangs up a moment later."""
    server, pumps = urlsplit(database_url), []
    ready, error = b"Z\0\0\0\x05I", b"SFATAL\0C57P01\0Mterminating connection\0\0"

    async def pump(source, sink):
        with closing(sink):
            while data := await source.read(65536):
                sink.write(
                    data + b"E" + (len(error) + 4).to_bytes(4) + error if data.endswith(ready) else data
                )

    async def forward(from_client, to_client):
        from_server, to_server = await asyncio.open_connection(server.hostname, server.port)
        pumps.append(asyncio.gather(pump(from_client, to_server), pump(from_server, to_client)))

    async with await asyncio.start_server(forward, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        async with open_database(database_url.replace(f":{server.port}", f":{port}")) as database:
            with pytest.raises(DatabaseUnavailable):
                await database.ping()
        await asyncio.gather(*pumps)
