"""Multiplies a database, so that it is as if many marketplaces like it had traded side by side on the same days.

It rewrites the database's dump. Each copy has its own sellers, orders, journals and bank lines, whose ids end in the
copy's number. What all share, such as the bank's balance, is multiplied. Copy 0 keeps the ids that the sandbox knows.
What a worker derives is dropped, for it to make again. The audit passes on the result.
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from ekbaar.core.vault import Vault
from ekbaar.infra.db.binaries import Account, find_binaries

Row = dict[str, str]  # by column, as COPY writes it

_NULL = r"\N"
# Stands for a copy's number. COPY's text never holds this character.
_NUMBER = "\x01"

_DERIVED = {
    *("seals", "unsealed", "running_balances", "closing_balances"),
    *("tax_totals", "counted_deductions", "uncounted_deductions"),
}
_MULTIPLIED = {
    "attempt_tallies": "pending paid failed",
    "bank_days": "lines",
    "payout_runs": "payouts",
    "recon_runs": "matched newly_matched waiting open_cases",
    **dict.fromkeys(("money_tallies", "statements", "family_balances", "balances"), ""),
}
# Copied columns that count upwards. The number is added to them in copy 0 too, which keeps their order.
_SERIALS = {
    "journals": "id",
    "journal_keys": "journal_id",
    "entries": "journal_id",
    "entries_after_checkpoint": "journal_id",
    "receivables": "journal_id",
    "bank_items": "journal_id",
    "settled": "journal_id line_id batch",
    "settlement_lines": "id batch",
    "batches": "number matched_through",
    "breaks": "line_id batch",
    "bank_lines": "id",
    "deductions": "id",
    "invoice_drafts": "id",
    "payouts": "serial",
    "events": "written",
    "event_positions": "position written",
    "trail": "id",
}
_COPIED = {
    *_SERIALS,
    *("checkouts", "seller_orders", "payments", "charges", "idempotency_keys", "inbox", "notifications"),
    *("refunds", "refund_attempts", "reversals", "disputes", "cases", "findings", "checkpoints"),
    *("sellers", "pans", "bank_accounts", "seller_fees", "balances", "sellers_in_debit"),
}
# A copy adds its number to each value of these columns, wherever that value appears.
_NAMES = {
    "sellers": "id pan_key",
    "bank_accounts": "number_hash",
    "checkouts": "order_id buyer_id",
    "payments": "provider_order_id",
    "charges": "id utr",
    "idempotency_keys": "key",
    "seller_fees": "key",
    "refund_attempts": "provider_refund_id arn",
    "disputes": "provider_dispute_id",
    "payouts": "provider_payout_id utr",
    "batches": "id utr",
    "settlement_lines": "event_id reference",
    "bank_lines": "utr",
}
# A copy puts its number in place of the end of our ids, and of these columns.
_OUR_ID = re.compile(r"(?!run|src|key|rec)[a-z]{3,4}_[0-9a-z]{28}")
_HASHES = ("phone_hash", "email_hash", "digest")
_LINE_ID = re.compile(r"\b(bln|stl)_\d+")
_WORD = re.compile(r"[\w-]{8,}")
_TABLE = re.compile(r"^COPY public\.(\w+) \(([^\n]*)\) FROM stdin;\n(.*?)^\\\.\n", re.M | re.S)
_PARTITION = re.compile(r"ALTER TABLE ONLY public\.(\w+) ATTACH PARTITION public\.(\w+)")

_BEFORE = """
    SET client_min_messages = warning; SET maintenance_work_mem = '512MB'; SET synchronous_commit = off;
    DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC;
"""
_AFTER = """
    SET search_path = public;
    SELECT setval(name || '_seq', (pg_sequence_last_value(name || '_seq') + 1) * {copies} - 1) FROM unnest(ARRAY[
        'journals_id', 'settlement_lines_id', 'batches_number', 'bank_lines_id', 'deductions_id', 'invoice_drafts_id',
        'payouts_serial', 'events_written', 'trail_id'
    ]) AS name WHERE pg_sequence_last_value(name || '_seq') IS NOT NULL;
    INSERT INTO unsealed
    SELECT subject, min(id), count(*), range_agg(int8range(id, id + 1))
    FROM (SELECT 'journals' AS subject, id FROM journals UNION ALL SELECT 'trail', id FROM trail) AS sealed
    GROUP BY subject, id / 5000;
    INSERT INTO uncounted_deductions
    SELECT min(id), count(*), range_agg(int8range(id, id + 1)) FROM deductions GROUP BY id / 5000;
    UPDATE running_balances_progress SET counted_through = 0, last_posted_at = DEFAULT;
    UPDATE event_counter SET position = (position + 1) * {copies} - 1, last_by_type = (
        SELECT jsonb_object_agg(key, (value::bigint + 1) * {copies} - 1) FROM jsonb_each_text(last_by_type)
    );
    UPDATE heartbeat SET written_by = pg_current_xact_id()::xid;  -- Or it would be taken for a restored dump.
    UPDATE notifier_cursor SET position = (SELECT position FROM event_counter);
"""


def multiply(url: str, vault: Vault, copies: int, shared_seller_id: str) -> None:
    """`copies` is a power of ten, so that the serial numbers have no gaps."""
    programs = find_binaries(Account.for_new_cluster())
    dump = subprocess.check_output([programs / "pg_dump", url], text=True)
    psql = [
        str(programs / "psql"),
        "--quiet",
        "--no-psqlrc",
        "--set=ON_ERROR_STOP=1",
        "--output=/dev/null",
        url,
    ]
    with subprocess.Popen(psql, stdin=subprocess.PIPE, text=True) as process:
        assert process.stdin is not None
        process.stdin.writelines(_multiplied(dump, vault, copies, shared_seller_id))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "psql")


def _multiplied(dump: str, vault: Vault, copies: int, shared_seller_id: str) -> Iterator[str]:
    parents = {partition: parent for parent, partition in _PARTITION.findall(dump)}
    tables = [(str(parents.get(found[1], found[1])), _rows(found), found) for found in _TABLE.finditer(dump)]
    names = {row[each] for table, rows, _ in tables for row in rows for each in _NAMES.get(table, "").split()}
    (shared,) = (
        row
        for table, rows, _ in tables
        if table == "sellers"
        for row in rows
        if row["id"] == shared_seller_id
    )
    copier = _Copier(vault, copies, names - {shared["id"], shared["pan_key"]})
    yield _BEFORE
    position = 0
    for table, rows, found in tables:
        yield dump[position : found.start(3)]
        position = found.end(3)
        if table not in _DERIVED:
            yield from copier.lines(table, rows)
    yield dump[position:]
    yield _AFTER.format(copies=copies)


def _rows(table: re.Match[str]) -> list[Row]:
    columns = table[2].replace('"', "").split(", ")
    return [dict(zip(columns, line.split("\t"), strict=True)) for line in table[3].split("\n")[:-1]]


@dataclass(frozen=True, slots=True)
class _Copier:
    vault: Vault
    copies: int
    names: set[str]

    @property
    def _digits(self) -> int:
        return len(str(self.copies)) - 1

    def lines(self, table: str, rows: list[Row]) -> Iterator[str]:
        """A journal's entries stay together on the disk, as do a checkout's rows that were written at once."""
        if table == "entries":
            rows.sort(key=lambda row: int(row["journal_id"]))
        for _, group in groupby(rows, lambda row: row.get("journal_id") or row.get("checkout_id") or id(row)):
            originals, templates = [], []
            for row in group:
                original = self._with_serials(table, row)
                template = self._template(original) if table in _COPIED else row
                if _NUMBER in _line(template):
                    originals.append(original)
                    templates.append(template)
                else:
                    yield _line(self._scaled(table, row))
            original_lines, template_lines = "".join(map(_line, originals)), "".join(map(_line, templates))
            yield original_lines.replace(_NUMBER, "0" * self._digits)
            for copy in range(1, self.copies if templates else 0):
                number = f"{copy:0{self._digits}}"
                if table == "checkouts":
                    template_lines = _line(self._with_contacts(originals[0], templates[0], number))
                yield template_lines.replace(_NUMBER, number)

    def _with_serials(self, table: str, row: Row) -> Row:
        serials = {
            name: row[name] + _NUMBER for name in _SERIALS.get(table, "").split() if row[name] != _NULL
        }
        return {name: _LINE_ID.sub(rf"\g<0>{_NUMBER}", text) for name, text in row.items()} | serials

    def _template(self, row: Row) -> Row:
        template = {name: _WORD.sub(self._renamed, text) for name, text in row.items()}
        for name in _HASHES:
            if row.get(name, _NULL) != _NULL:
                template[name] = self._with_new_end(row[name])
        if (
            row.get("due_at", _NULL) != _NULL
        ):  # The sandbox knows nothing of a copy, so no worker must ask it.
            template["due_at"] = "2099-01-01"
        if "handover" in row:  # It decrypts only with the original's id.
            template["handover"] = re.sub(r'(ciphertext": )"[^"]*"', r"\1null", template["handover"])
        return template

    def _renamed(self, word: re.Match[str]) -> str:
        if _OUR_ID.fullmatch(word[0]):
            return self._with_new_end(word[0])
        return word[0] + _NUMBER if word[0] in self.names else word[0]

    def _with_new_end(self, text: str) -> str:
        """Its next character changes too, so that no copy is the same as the original."""
        kept = len(text) - self._digits - 1
        return text[:kept] + ("1" if text[kept] == "0" else "0") + _NUMBER

    def _with_contacts(self, original: Row, template: Row, number: str) -> Row:
        ciphertext = bytes.fromhex(original["contacts_ciphertext"].removeprefix(r"\\x"))
        contacts = self.vault.decrypt_bulk(ciphertext, original["id"])
        encrypted = self.vault.encrypt_bulk(contacts, template["id"].replace(_NUMBER, number))
        return template | {"contacts_ciphertext": r"\\x" + encrypted.hex()}

    def _scaled(self, table: str, row: Row) -> Row:
        if table == "tax_months":
            return row | {
                "dues": re.sub(r'(?<="paise": )-?\d+', lambda due: self._times(due[0]), row["dues"])
            }
        if table not in _MULTIPLIED:
            return row
        counts = [*_MULTIPLIED[table].split(), *(name for name in row if name.endswith("_paise"))]
        return row | {name: self._times(row[name]) for name in counts if row[name] != _NULL}

    def _times(self, count: str) -> str:
        return str(int(count) * self.copies)


def _line(row: Row) -> str:
    return "\t".join(row.values()) + "\n"
