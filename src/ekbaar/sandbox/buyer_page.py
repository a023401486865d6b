"""The page that stands in for a UPI app, a bank and an aggregator's checkout."""

import jinja2

from ekbaar.core.money import format_paise
from ekbaar.sandbox.saved_cards import LAST_FOUR, SavedCard
from ekbaar.sandbox.wire import Reply

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ekbaar.sandbox"), autoescape=True, undefined=jinja2.StrictUndefined
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    # It can be the answer to a POST. With `no-store`, going back to it would ask to send the form again.
    "Cache-Control": "private, no-cache",
}

# Past the default life of a checkout, which is 15 minutes.
LATE_MINUTES = 20


def buyer_page(
    reference: str,
    amount_paise: int,
    back_url: str | None,
    *,
    payee: str | None = None,
    cards: list[SavedCard] | None = None,
    notice: str | None = None,
    status: int = 200,
) -> Reply:
    """It asks for no card or PIN, so nobody types a real one."""
    html = _TEMPLATES.get_template("buyer.html").render(
        reference=reference,
        amount=format_paise(amount_paise),
        back_url=back_url,
        payee=payee,
        cards=cards,
        last_four=LAST_FOUR,
        notice=notice,
        late_minutes=LATE_MINUTES,
    )
    return Reply(status, html.encode(), "text/html", _HEADERS)
