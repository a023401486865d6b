from contextlib import nullcontext

from ekbaar.backoffice.audit.gathering import gathered
from ekbaar.backoffice.audit.subjects import Part
from ekbaar.infra.db.pool import Database


class OneTransaction(Database):
    """So that a test can damage the books, audit them and roll back, or count what an audit reads."""

    def __init__(self, connection):
        self.connection = self.transaction = lambda: nullcontext(connection)


def faults_in(results):
    return [fault for result in results for fault in result.faults]


async def find_faults(connection, invariants):
    """Each invariant is checked as one part."""
    await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
    results = []
    for each in invariants:
        async with gathered(connection, each.subject, part := Part(each.subject.name)) as rows:
            results.append(await each.check(rows, part))
    return faults_in(results)
