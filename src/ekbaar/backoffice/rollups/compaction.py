"""Compacting the rollups, which the schema calls tallies.

No Python writes the changes. Triggers do: `tally_begun` and `tally_ended` on `payments`, and
`post_entries` on the ledger's `entries`.
"""

from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.compaction import Totals, compaction_task
from ekbaar.infra.jobs.definitions import PeriodicTask

_ATTEMPTS = Totals(
    table="attempt_tallies",
    changes="attempt_changes",
    key=("slot", "provider", "method"),
    amounts=("pending", "paid", "failed"),
)
_MONEY = Totals(
    table="money_tallies", changes="money_changes", key=("day", "kind"), amounts=("amount_paise",)
)


def compact_rollups_task(database: Database) -> PeriodicTask:
    return compaction_task("compact rollups", database, _ATTEMPTS, _MONEY, lock="tallies")
