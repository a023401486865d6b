"""Whether a released file may be downloaded. This is the last point at which it can be kept from the bank."""

from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.bank_files.records import BankFile, WrongFileState, count_pending
from ekbaar.payouts.pauses import WHO_RESUMES, find_global_pause
from ekbaar.providers.freeze import require_no_freeze

_LINES_NAMED = 10
# Sellers' lines only: a buyer's account serves one transfer, and is never current.
_STOPPED_LINES = f"""
    SELECT provider_payout_id, payouts.seller_id, count(*) OVER () AS lines,
           CASE WHEN NOT is_current THEN 'account_changed' WHEN account.status <> 'VERIFIED' THEN 'account_rejected'
                ELSE 'paused' END AS reason
    FROM payouts JOIN bank_accounts AS account ON account.id = bank_account_id
    WHERE bank_file_id = $1 AND payouts.status = 'PENDING' AND payouts.seller_id IS NOT NULL
      AND (NOT is_current OR account.status <> 'VERIFIED' OR payouts.seller_id IN (SELECT id FROM payout_pauses))
    ORDER BY serial LIMIT {_LINES_NAMED}
"""


async def require_safe_to_upload(connection: Connection, file: BankFile) -> None:
    if await connection.fetchval(
        "SELECT EXISTS (SELECT FROM payouts WHERE bank_file_id = $1 AND status IN ('FAILED', 'RETURNED'))",
        file.id,
    ):
        raise WrongFileState(file, "payouts in it are owed again, so it must not reach the bank")
    await require_no_freeze(connection)
    if not (await count_pending(connection, file.id)).payouts:
        return
    if pause := await find_global_pause(connection):
        if pause.audit_failed_at:
            raise WrongFileState(
                file, f"payouts are stopped because the audit failed. {WHO_RESUMES.rstrip('.')}"
            )
        raise WrongFileState(file, "all payouts are paused. Resume them, and download it then")
    if stopped := await connection.fetch(_STOPPED_LINES, file.id):
        named = ", ".join(
            f"{reference} to {seller_id} ({reason})" for reference, seller_id, _, reason in stopped
        )
        if more := stopped[0]["lines"] - len(stopped):
            named += f" and {more:,} more"
        raise WrongFileState(
            file,
            f"these lines must not be paid now: {named}. A pause ends when you resume its seller. Otherwise, if the "
            "bank has never had the file, ask for `give_up_bank_file`, and the next run makes a new one. If it has, "
            "import its response",
        )
