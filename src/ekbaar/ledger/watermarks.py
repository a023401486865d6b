"""Which journals have committed. They commit out of the order of their ids, so the highest id does not tell."""


def final_through(table: str) -> str:
    """SQL for the id up to which no more of a sealed table's rows can commit. The sealer advances it."""
    last = f"SELECT final_through FROM seals WHERE subject = '{table}' ORDER BY number DESC LIMIT 1"
    return f"coalesce(({last}), 0)"


# SQL for a multirange, by which later transactions can read the ledger as this one sees it.
COMMITTED_JOURNAL_IDS = f"""(
    SELECT int8multirange(int8range(NULL, final, '(]')) + coalesce(
        (SELECT range_agg(int8range(id, id + 1)) FROM journals WHERE id > final), '{{}}'
    )
    FROM (SELECT {final_through("journals")} AS final) AS sealed
)"""
