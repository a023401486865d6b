"""An aggregator's update on an order, and whether it is known to be current."""

from datetime import datetime

from msgspec import Struct

from ekbaar.providers.interface.gateway import OrderUpdate


class ReceivedUpdate(Struct, frozen=True):
    update: OrderUpdate
    # When we asked, if this answers a status check. It is then current as of that instant, whereas a webhook or a
    # replayed reply may be of any age.
    asked_at: datetime | None = None

    @property
    def is_check(self) -> bool:
        return self.asked_at is not None

    def supersedes(self, known_at: datetime | None) -> bool:
        return self.asked_at is not None and (known_at is None or self.asked_at >= known_at)
