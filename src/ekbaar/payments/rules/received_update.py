"""What an aggregator has told us, however it reached us."""

from datetime import datetime

from msgspec import Struct

from ekbaar.providers.interface.gateway import OrderUpdate


class ReceivedUpdate(Struct, frozen=True):
    update: OrderUpdate
    # When we asked, if this is the answer to a status check. It then says how things stood after that
    # instant, where a webhook or a replayed reply may tell of any time before.
    asked_at: datetime | None = None

    @property
    def is_check(self) -> bool:
        return self.asked_at is not None

    def supersedes(self, known_at: datetime | None) -> bool:
        return self.asked_at is not None and (known_at is None or self.asked_at >= known_at)
