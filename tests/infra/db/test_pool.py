import pytest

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


async def test_a_transaction_cannot_be_started_in_a_way_that_a_pooler_would_break(database):
    async with database.connection() as connection:
        with pytest.raises(TypeError, match=r"Database\.transaction"):
            connection.transaction()


async def test_an_aborted_connection_goes_back_to_the_pool_without_a_warning(database, recwarn):
    async with database.connection() as connection:
        connection._protocol.abort()  # as asyncpg does on a protocol error, without clearing its listeners
    assert [str(each.message) for each in recwarn] == []
    await database.ping()
