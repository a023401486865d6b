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
