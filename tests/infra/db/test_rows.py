from msgspec import Struct

from ekbaar.infra.db.rows import Table, write_together


class Number(Struct):
    id: int


async def test_tables_are_written_together_with_no_reply_that_would_make_asyncpg_corrupt_memory(database):
    async with database.connection() as connection:
        await connection.execute("CREATE TABLE odd (id int); CREATE TABLE even (id int)")
        replies = []

        class Overheard:
            async def execute(self, *arguments):
                replies.extend(await connection.fetch(*arguments))

        await write_together(
            Overheard(),
            [
                Table("odd", Number).as_write([Number(1), Number(3)], overwrite=False),
                Table("even", Number).as_write([Number(2)], overwrite=False),
            ],
        )
        stored = await connection.fetchrow("SELECT ARRAY(TABLE odd), ARRAY(TABLE even)")
    assert tuple(stored) == ([1, 3], [2])
    assert [len(row) for row in replies] == [1]
