"""A batch as Cashfree describes it: in its list of settlements, beside an event, or in a webhook."""

from contextlib import suppress
from datetime import date
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.infra.files.amounts import read_paise
from ekbaar.infra.files.dates import read_date
from ekbaar.infra.files.errors import BadValue
from ekbaar.providers.connectors.cashfree.settlement_lines import is_pending, is_reversed
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.settlements import SettlementBatch
from ekbaar.providers.toolkit.fields import Id, MalformedJson, convert, id_text, pick, text
from ekbaar.providers.toolkit.transport import parse_json
from ekbaar.providers.toolkit.webhooks import parse_by_type

_REVERSALS = ("SETTLEMENT_FAILED", "SETTLEMENT_REVERSED")


class Settlement(Struct, frozen=True):
    """Each version of the API, and the webhook, has its own names for these."""

    cf_settlement_id: Id | None = None
    settlement_id: Id | None = None
    status: object = None
    amount_settled: Decimal | None = None
    settlement_charge: Decimal | None = None
    settlement_tax: Decimal | None = None
    settlement_utr: object = None
    utr: object = None
    transfer_utr: object = None
    settlement_processed_on: object = None
    settlement_date: object = None
    settlement_time: object = None
    settled_on: object = None
    transfer_time: object = None
    settlement_initiated_on: object = None

    @property
    def id(self) -> str:
        return id_text(self.cf_settlement_id or self.settlement_id or "")

    @property
    def is_pending(self) -> bool:
        return is_pending(self.status)

    @property
    def is_sent(self) -> bool:
        """It has left Cashfree, though it may have come back since."""
        is_named = bool(self._utr or self._processed_on)
        return not self.is_pending and (is_named or (bool(self.status) and not is_reversed(self.status)))

    @property
    def _utr(self) -> str | None:
        return text(self.settlement_utr) or text(self.utr) or text(self.transfer_utr)

    @property
    def _processed_on(self) -> date | None:
        times = self.settlement_processed_on, self.settlement_date, self.settlement_time
        return next(filter(None, map(to_date, (*times, self.settled_on, self.transfer_time))), None)

    def to_batch(self, day_asked: date) -> SettlementBatch:
        return SettlementBatch(
            id=self.id,
            utr=self._utr,
            settled_on=self._processed_on or to_date(self.settlement_initiated_on) or day_asked,
            amount_paise=None if self.amount_settled is None else to_paise(self.amount_settled),
            fee_paise=to_paise(self.settlement_charge),
            gst_paise=to_paise(self.settlement_tax),
            is_reversed=is_reversed(self.status),
        )


def parse_event_batch(details: object) -> Settlement:
    """Here `amount_settled` is null or the event's own net, and never the batch's total."""
    if isinstance(details, dict):
        details = {**details, "amount_settled": None}
    return convert(details, Settlement)


def parse_listed_batch(row: object) -> Settlement:
    """An older list's `settlement_amount` is one payment's share, or comes before adjustments, so it is not read."""
    details = pick(row, "settlement_details")
    settlement = convert(row, Settlement) if details is None else parse_event_batch(details)
    if not settlement.id:
        raise MalformedJson("a settlement has no id")
    return settlement


def read_reversal(body: bytes) -> SettlementBatch | None:
    """A settlement that is initiated or succeeds is left to the next fetch, which brings its lines too."""
    if not any(name.encode() in body for name in _REVERSALS):
        return None

    def parse(kind: str, data: object) -> SettlementBatch | None:
        if kind not in _REVERSALS:
            return None
        if (day := to_date(pick(parse_json(body), "event_time"))) is None:
            raise MalformedJson("event_time is not a time")
        return replace(parse_listed_batch(pick(data, "settlement")).to_batch(day), is_reversed=True)

    try:
        return parse_by_type(body, parse, type_key="type", content_key="data")
    except BadValue as error:
        raise WebhookParseError(str(error)) from error


def to_paise(rupees: Decimal | None) -> int:
    return 0 if rupees is None else read_paise(str(rupees), ".")


def to_date(iso_8601: object) -> date | None:
    with suppress(BadValue):
        return read_date(text(iso_8601) or "")
    return None
