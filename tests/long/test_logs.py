import json
import logging
from contextlib import redirect_stderr
from functools import partial
from urllib.parse import urlsplit

import pytest
import structlog

from ekbaar.app.logs import configure_logging
from ekbaar.devkit.stack import running
from tests.long import busy_day
from tests.market import BUYER, DAY, SELLERS, cart


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """In place of the usual capture: the real writer at debug level, with each request, as `serve` has it."""
    monkeypatch.setattr(running, "serving", partial(running.serving, log_requests=True))
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    with (tmp_path / "log").open("w", buffering=1) as file:
        with redirect_stderr(file):
            configure_logging(logging.DEBUG)
        yield []
    structlog.reset_defaults()
    root.handlers, root.level = handlers, level


def secrets_in(value):
    if hasattr(value, "get_secret_value"):
        yield value.get_secret_value()
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(each)


async def test_a_full_run_logs_no_secret_account_number_or_contact(open_market, open_receiver, tmp_path):
    market = await open_market(taxed=True, audit_nightly=True, reconcile_daily=True)
    receiver = await open_receiver()
    receiver.url += "?token=" + (token := "the-subscribers-own-token")
    shown = [token, *await busy_day.play(market, receiver)]

    # Some addresses are secrets themselves, and so may be one that is mistyped.
    await market.operator("new", "support")
    invitation = await market.stack.services.logins.invite("test", "new")
    pay_path = urlsplit((await market.checkout())["pay_url"]).path
    shown += [invitation, pay_path.rpartition("/")[2]]
    for path, status in {
        pay_path: 200,
        f"{pay_path}/nowhere": 404,
        f"/console/join/{invitation}": 200,
        f"/v1/checkouts?order_id={BUYER['email']}": 401,
    }.items():
        async with market.session.get(market.addresses.api_url + path, allow_redirects=False) as response:
            assert response.status == status, path

    # Failures are what get logged: each call fails in each way, and the database quotes the rows that it refuses.
    receiver.status = 500
    payment = await market.paid()
    for fault in ("http_502", "http_429", "drop_reply"):
        for provider in market.stack.services.settings.providers:
            await market.fault("any", fault, provider)
        await market.try_to_pay(await market.checkout())
        await market.refund(payment, 1_00)
        await market.add_bank_account("silks", busy_day.ACCOUNT_NUMBERS["wool"])
        await market.skip(DAY)
        await market.clear_faults()
    await market.webhook(
        "razorpay", json.dumps({"event": BUYER["email"], "contact": BUYER["phone"]}).encode()
    )
    for table, call in {
        "checkouts": ("POST", "/checkouts", cart()),
        "sellers": ("PUT", "/sellers/new", SELLERS["silks"]),
    }.items():
        await market.sql(f"ALTER TABLE {table} ADD CONSTRAINT broken CHECK (false) NOT VALID")
        assert (await market.call(*call)).status == 500
        await market.sql(f"ALTER TABLE {table} DROP CONSTRAINT broken")
    await market.skip(DAY)

    logged = (tmp_path / "log").read_text()
    events = {json.loads(line)["event"] for line in logged.splitlines()}
    assert events >= {
        "request",
        "request failed",
        "payment",
        "refund",
        "provider call failed",
        "delivery failed",
        "breaker opened",
        "sealed",
        "audit passed",
    }
    private = [
        *shown,
        *secrets_in(market.stack.services.settings.model_dump()),
        market.addresses.api_key,
        market.addresses.database_url.split(":")[2].partition("@")[0],
        *busy_day.ACCOUNT_NUMBERS.values(),
        *(seller["pan"] for seller in SELLERS.values()),
        BUYER["phone"],
        BUYER["email"],
    ]
    assert len(private) > 20
    assert [each for each in private if each in logged] == []
