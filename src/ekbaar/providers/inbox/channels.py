"""What a domain implements to be given a provider's webhooks."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.vault import Vault
from ekbaar.providers.inbox.messages import MessageRow, redacted
from ekbaar.providers.interface.gateway import VerifiedWebhook

# Providers stop retrying within a day. An older signature may be a replay, so it only prompts a status check.
_MAX_SIGNATURE_AGE = timedelta(hours=48)


class Deferred(Exception):
    """The message cannot be applied yet. Once its retries run out, it opens a case if it `matters`, or is dropped."""

    def __init__(self, problem: str, *, matters: bool = True) -> None:
        super().__init__(problem)
        self.matters = matters


@dataclass(frozen=True, slots=True)
class Message:
    row: MessageRow
    body: bytes
    vault: Vault

    @property
    def is_queued(self) -> bool:
        """Otherwise it is not stored yet, and its provider is waiting for our answer."""
        return self.row.tries > 0

    @property
    def is_trusted(self) -> bool:
        signed_at = self.row.signed_at
        return signed_at is not None and self.row.received_at - signed_at <= _MAX_SIGNATURE_AGE

    def leave_to_worker(self) -> None:
        """Call it before anything that may wait for a lock, or that a repeat of the message must not do again."""
        if not self.is_queued:
            raise Deferred("it is left to a worker")

    def applied_to(self, subject_id: str, *, without_contacts: bool) -> MessageRow:
        outcome = "applied" if self.is_trusted else "too old: checked"
        row = replace(self.row, outcome=outcome, subject_id=subject_id)
        return redacted(self.vault, row) if without_contacts else row


class Applied(Struct, frozen=True):
    subject_id: str  # the checkout, payout or settlement that it was about
    is_saved: bool = False  # by `store.save`, in the transaction that applied it
    is_about_buyer: bool = False  # though its subject is no checkout, so that an erasure would miss it


@dataclass(frozen=True, slots=True)
class Channel:
    """One product of one aggregator, which signs with its own secrets."""

    verify: Callable[[Mapping[str, str], bytes], VerifiedWebhook]
    # It must be idempotent. It returns None for a message that Ekbaar has no use for.
    apply: Callable[[Message], Awaitable[Applied | None]]
