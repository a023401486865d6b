"""Each account's sum of entries, without reading all of them at once.

The table `entry_sums` holds the sums up to a journal behind which nothing more can commit, and `ENTRY_SUMS` adds the
few entries after it. Only database functions write that table, from the entries themselves, so the service's role
cannot make it agree with a false balance. A recount starts from the first entry, and replaces the sums when it has
caught up.
"""

from ekbaar.infra.db.pool import Connection

# About a second's work. Fewer would rewrite the busiest sellers' rows more often.
JOURNALS_AT_ONCE = 50_000

# A FROM item with the columns `account`, `paise` and `adjusted_paise`, which is the part booked by adjustments.
ENTRY_SUMS = """(
    SELECT account, paise, adjusted_paise FROM entry_sums
    WHERE generation = (SELECT generation FROM entry_sums_progress)
    UNION ALL
    SELECT account COLLATE "C", paise, adjusted_paise
    FROM sum_entries((SELECT counted_through FROM entry_sums_progress), 9223372036854775807)
) AS entry_sums"""


async def count_new(connection: Connection) -> int:
    """Returns how many journals it added. With fewer than `JOURNALS_AT_ONCE`, it has caught up."""
    return int(await connection.fetchval("SELECT advance_entry_sums(false, $1)", JOURNALS_AT_ONCE))


async def recount(connection: Connection, at_most: int) -> int:
    """Returns how many journals it added. With fewer than `at_most`, it has finished, and the next call starts anew."""
    return int(await connection.fetchval("SELECT advance_entry_sums(true, $1)", at_most))


async def restart_recount(connection: Connection) -> None:
    await connection.execute("SELECT restart_recount()")
