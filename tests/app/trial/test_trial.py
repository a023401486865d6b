"""`ekbaar trial`, against the sandbox."""

import asyncio
import json
import os
import signal
import sys
from dataclasses import replace

import pytest

from ekbaar.app.trial.accounts import BUYER_EMAIL, BUYER_PHONE
from ekbaar.app.trial.calls import RecordedCall
from ekbaar.app.trial.report import as_markdown, private_values
from ekbaar.app.trial.run import make_plan
from ekbaar.core.clock import SystemClock
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import Settings
from ekbaar.providers.connectors.razorpay.gateway import Razorpay
from ekbaar.providers.interface.errors import Rejected
from ekbaar.providers.registry import GATEWAYS, Registry
from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS
from tests.app.trial.tester import DEAD_ACCOUNT, GOOD_ACCOUNT, open_trial
from tests.providers.example_connector import FakeChhota

BEYOND_TEST_KEYS = {"domain", "payee_name"}
DAYS_LATER = {"fetch", "lines", "batches", "chargeback_line", "bounced_refund_line", "report_file"}


def at(name):
    return pytest.mark.parametrize("trial", [name], indirect=True)


@pytest.fixture(params=["razorpay", "cashfree"])
async def trial(request, tmp_path):
    async with open_trial(request.param, tmp_path) as trial:
        yield trial


def ending_in(verdict, results):
    return {result.check for result in results if result.verdict == verdict}


def failures(trial):
    return {each.check: each.reason for each in trial.results if each.verdict == "does not hold"}


async def test_everything_that_can_be_tried_holds_and_the_report_leaks_nothing(trial):
    await trial.fake.set("funds", amount_paise=5000_00)
    await trial.run()
    unlisted = {"payout_listed"} if trial.fake.name == "cashfree" else set()
    assert failures(trial) == {}
    assert ending_in("not tried", trial.results) == BEYOND_TEST_KEYS | DAYS_LATER | unlisted
    shown = as_markdown(trial.results, trial.clock.now()) + "".join(trial.user.shown)
    private = [
        *private_values(Settings(**trial.sections())),
        GOOD_ACCOUNT,
        DEAD_ACCOUNT,
        BUYER_EMAIL,
        BUYER_PHONE,
    ]
    assert [each for each in private if each in shown] == []

    await trial.pass_days(8)
    await trial.run("settlements")
    assert ending_in("holds", trial.results) >= DAYS_LATER - {"bounced_refund_line"}


async def test_a_refund_that_bounced_is_traced_in_a_later_trial(trial):
    await trial.run("refunds")
    await trial.pass_days(4)
    await trial.fake.fail_refund((await trial.fake.book("refunds"))[0]["reference"])
    await trial.pass_days(5)
    assert (await trial.run("settlements"))["bounced_refund_line"].verdict == "holds"


async def test_on_an_ordinary_account_upi_is_tried_on_the_checkout_and_the_link_is_not(trial):
    await trial.fake.set("quirks", upi_disabled=True)
    results = await trial.run("payments")
    assert "off for this account" in results["upi_start"].reason
    assert "on the order that had been refused" in results["upi_checkout"].reason
    assert ending_in("not tried", trial.results) == {"upi_link", "upi_qr", "upi_apps", "domain"}
    assert failures(trial) == {}


@pytest.mark.parametrize(
    ("trial", "control", "details", "flow", "failing"),
    [
        ("razorpay", "quirks", {"disputes_unpaged": True}, "lists", {"disputes_paged"}),
        ("razorpay", "quirks", {"saved_cards_disabled": True}, "cards", {"customers", "save_card"}),
        ("cashfree", "quirks", {"saved_cards_disabled": True}, "cards", {"customers", "save_card"}),
        ("razorpay", "quirks", {"current_account": True}, "penny-drops", {"penny_drop"}),
        ("cashfree", "faults", {"call": "payment", "fault": "http_400"}, "payments", {"upi_start", "upi_checkout"}),
        ("cashfree", "faults", {"call": "refund", "fault": "http_400"}, "refunds", {"refund", "low_balance"}),
        ("cashfree", "faults", {"call": "dispute", "fault": "http_400"}, "disputes",
         {"dispute_contested", "dispute_accepted"}),
        ("cashfree", "faults", {"call": "close", "fault": "http_400"}, "closing", {"closing"}),
        ("cashfree", "faults", {"call": "balance", "fault": "http_401"}, "payouts", {"balance"}),
        ("cashfree", "faults", {"call": "settlement", "fault": "http_400"}, "settlements", {"fetch"}),
        ("razorpay", "refunds/mode", {"outcome": "failure"}, "refunds", {"refund_ends", "low_balance"}),
        ("razorpay", "payouts/mode", {"outcome": "failure"}, "payouts", {"payout"}),
    ],
    indirect=["trial"],
)  # fmt: skip
async def test_just_those_checks_fail_whose_assumption_the_provider_breaks(
    trial, control, details, flow, failing
):
    await trial.fake.set(control, **details)
    await trial.run(flow)
    assert set(failures(trial)) == failing


@pytest.mark.parametrize(
    ("trial", "quirks", "flow", "check", "reason"),
    [
        ("razorpay", {"duplicate_receipt": "second_order"}, "payments", "repeated_order", "a second order"),
        ("cashfree", {"upi_disabled": True, "upi_refusal_status": 403}, "payments", "upi_start", "HTTP 403"),
        ("razorpay", {"dispute_refund": "dispute_debited"}, "disputes", "dispute_refund", "one such refund"),
        ("cashfree", {"dispute_refund": "refund_debited"}, "disputes", "dispute_refund", "one such refund"),
        ("cashfree", {"recon_rows": "nested"}, "lists", "payment_listed", "It is there"),
        ("razorpay", {"current_account": True}, "payouts", "payout_fee", "billed later"),
        (
            "cashfree",
            {"success_without_charges": True},
            "payouts webhooks",
            "paid_webhook",
            "without the fee",
        ),
    ],
    indirect=["trial"],
)
async def test_where_either_reading_is_safe_the_reason_says_which_it_is(trial, quirks, flow, check, reason):
    await trial.fake.set("quirks", **quirks)
    result = (await trial.run(*flow.split()))[check]
    assert (result.verdict, reason in result.reason) == ("holds", True), result


@pytest.mark.parametrize(
    ("control", "details", "failing"),
    [
        ("quirks", {"dispute_refund": "both_debited"}, {"chargeback_line": "debited ₹100.00 and ₹100.00"}),
        ("quirks", {"dispute_refund": "refund_debited"}, {}),
        ("differences", {"kind": "wrong_net"}, {"lines": "A payment is out by -₹10.00"}),
        ("differences", {"kind": "batch_sum"}, {"batches": "A total is out by -₹10.00"}),
        ("billing", {"fees": "separate"}, {}),
    ],
)
async def test_a_later_trial_finds_what_is_wrong_with_the_settlements(trial, control, details, failing):
    await trial.fake.set(control, **details)
    await trial.run("payments", "disputes")
    await trial.pass_days(8)
    results = await trial.run("settlements")
    assert set(failures(trial)) == set(failing)
    assert all(reason in results[check].reason for check, reason in failing.items())
    assert results["chargeback_line"].verdict != "not tried"


@at("cashfree")
async def test_a_chargeback_that_is_debited_for_more_than_its_amount_shows_in_the_settlement(trial):
    await trial.run("disputes")
    reference = (await trial.fake.book("chargebacks"))[-1]["reference"]
    await trial.fake.control("disputes", reference=reference, status="lost", debit_paise=102_24)
    await trial.run("payments")
    await trial.pass_days(8)
    await trial.run("settlements")
    assert failures(trial)["chargeback_line"].startswith("For ₹100.00, it debited")


@at("cashfree")
@pytest.mark.parametrize(
    ("answer", "verdict", "reason"),
    [(True, "holds", "two pairs"), (False, "holds", "only one pair"), (None, "not tried", "skipped")],
)
async def test_one_pair_of_keys_at_a_time_is_as_expected_as_two(trial, monkeypatch, answer, verdict, reason):
    async def reply(step):
        return answer

    monkeypatch.setattr(trial.user, "answer", reply)
    result = (await trial.run("keys"))["key_rotation"]
    assert (result.verdict, reason in result.reason) == (verdict, True)


async def test_fetching_is_not_tried_until_it_has_read_a_row(trial):
    assert (await trial.run("settlements"))["fetch"].verdict == "not tried"


async def test_a_slow_penny_drop_is_timed_against_the_setting(trial):
    result = (await trial.run("penny-drops", timeout_seconds=1e-6))["penny_drop"]
    assert (result.verdict, "Raise that" in result.reason) == ("does not hold", True)


@at("razorpay")
async def test_webhooks_that_are_signed_with_another_secret_or_do_not_come_fail(trial):
    await trial.fake.set("quirks", events_off=["refund.created", "refund.processed"])
    await trial.run("refunds", "webhooks")
    assert set(failures(trial)) == {"refund_webhook"}
    await trial.run("webhooks", webhook_secrets=["another"])
    assert "Check webhook_secrets" in failures(trial)["webhooks"]


@at("razorpay")
@pytest.mark.parametrize(("is_public", "verdict"), [(False, "not tried"), (True, "does not hold")])
async def test_silence_is_a_failure_only_where_webhooks_could_have_come(trial, is_public, verdict):
    trial.fake.sandbox.webhook_url = trial.server.url + "/v1/webhooks/elsewhere"
    trial.server.is_public = is_public
    assert (await trial.run("refunds", "webhooks"))["capture_webhook"].verdict == verdict


@pytest.mark.parametrize(
    ("answer", "verdict", "reason"),
    [
        (None, "not tried", "You skipped it."),
        (False, "does not hold", "You could not pay."),
        (True, "does not hold", "After 0 s, the order shows no payment."),
    ],
)
@at("razorpay")
async def test_a_payment_holds_only_if_the_aggregator_shows_it(trial, answer, verdict, reason):
    trial.user.answers["pay"] = answer
    results = await trial.run("payments", "refunds")
    assert (results["card"].verdict, results["card"].reason) == (verdict, reason)
    assert (results["refund"].verdict, results["refund"].reason) == (
        "not tried",
        f"It needs a payment. {reason}",
    )


async def test_an_account_that_is_mistyped_is_asked_for_again(trial):
    trial.user.answers["good_account"] = ["HDFC0000053", f"{GOOD_ACCOUNT}, hdfc0000053"]
    assert (await trial.run("payouts"))["payout"].verdict == "holds"


async def test_nothing_more_is_tried_with_keys_that_are_rejected(trial):
    await trial.run(key_secret="sample-but-wrong")
    assert set(failures(trial)) == {"keys"}
    assert ending_in("holds", trial.results) == set()


@at("razorpay")
async def test_what_a_careless_connector_quotes_is_kept_out_of_the_report(trial, monkeypatch):
    quoted = [trial.fake.settings[each] for each in ("key_id", "key_secret")]
    quoted += ["asha@okbank", "+91 98765 43210", SAMPLE_BANK_ACCOUNTS["main"], "https://shop.test/?token=abc"]

    async def refuse(*_):
        raise Rejected("bad_request", f"<b>|{' and '.join(quoted)}")

    monkeypatch.setattr(Razorpay, "create_order", refuse)
    await trial.run("closing")
    row = as_markdown(trial.results, trial.clock.now()).splitlines()[-1]
    assert row.endswith(rf"Rejected: bad_request: \<b>\|{' and '.join(['(hidden)'] * 6)} |")


def test_a_call_is_shown_by_its_structure_alone():
    reply = {
        "items": [{"status": "paid", "name": "Asha Rao", "amount": 15920, "9000000001": None}, {}],
        "code": "1",
    }
    assert str(RecordedCall("GET", "/v1/orders/order_Ab12/payments", ("account_number",), 200, reply)) == (
        "GET /v1/orders/:id/payments?account_number -> 200 "
        '{items: [{status: "paid", name: text, amount: number, ?: null}, and 1 more], code: text}'
    )


# Keys

TEST_HOST = {"base_url": "https://sandbox.cashfree.com"}
RAZORPAY = {"key_id": "rzp_test_1", "key_secret": "s", "webhook_secrets": ["w"]}
CASHFREE = {"key_id": "1", "key_secret": "cfsk_ma_test_1", **TEST_HOST}
LIVE_VERIFICATION = {"verification_key_id": "2", "verification_key_secret": "cfsk_ma_prod_2"}


@pytest.mark.parametrize(
    ("section", "name", "keys"),
    [
        ("providers", "razorpay", RAZORPAY | {"key_id": "rzp_live_1"}),
        ("providers", "razorpay", RAZORPAY | {"key_id": "rzp_live_1", "base_url": "http://127.0.0.1:1"}),
        ("providers", "razorpay", RAZORPAY | {"key_id": "unmarked"}),
        ("payout_providers", "razorpay", RAZORPAY | {"key_id": "rzp_live_1"}),
        ("providers", "cashfree", CASHFREE | {"base_url": None}),
        ("providers", "cashfree", CASHFREE | {"base_url": "https://API.cashfree.com:443"}),
        ("providers", "cashfree", CASHFREE | {"key_secret": "cfsk_ma_prod_1"}),
        ("providers", "cashfree", CASHFREE | {"key_secret": "unmarked", "base_url": "http://127.0.0.1:1"}),
        ("payout_providers", "cashfree", CASHFREE | {"base_url": None}),
        ("payout_providers", "cashfree", CASHFREE | LIVE_VERIFICATION),
    ],
)
def test_keys_that_may_be_live_are_refused(section, name, keys):
    with pytest.raises(SetupError, match=f"{section}.{name} has keys or a host that may be live"):
        make_plan(Settings(**{section: {name: keys}}))


def test_live_keys_for_penny_drops_alone_are_refused():
    drops = {"provider": "razorpay", "key_id": "rzp_live_1", "key_secret": "s"}
    with pytest.raises(SetupError, match="penny_drops has keys"):
        make_plan(Settings(payout_providers={"razorpay": RAZORPAY}, penny_drops=drops))


def test_test_keys_are_taken_and_a_provider_that_is_left_out_is_never_touched():
    live = RAZORPAY | {"key_id": "rzp_live_1"}
    settings = Settings(providers={"razorpay": live, "cashfree": CASHFREE | {"key_secret": "unmarked"}})
    assert [each.title for each in make_plan(settings, ["cashfree"]).sections] == ["providers.cashfree"]
    with pytest.raises(SetupError, match=r"paytm has no keys in the settings\. Use razorpay or cashfree"):
        make_plan(settings, ["paytm"])


def test_a_connector_that_cannot_tell_test_keys_is_refused(monkeypatch):
    silent = replace(GATEWAYS.load("razorpay"), has_test_keys=None)
    monkeypatch.setattr(Registry, "load", lambda *_: silent)
    with pytest.raises(SetupError, match="cannot tell test keys from live ones"):
        make_plan(Settings(providers={"razorpay": RAZORPAY}))


@at("razorpay")
@pytest.mark.usefixtures("installed")
async def test_an_outside_connector_is_tried_like_ours(trial):
    urls = {
        "order": f"{trial.server.url}/v1/webhooks/chhota",
        "payout": f"{trial.server.url}/v1/webhooks/chhota/payouts",
    }
    async with FakeChhota.running(SystemClock(), **urls) as chhota:
        chhota.http, trial.user.fake = trial.fake.http, chhota
        trial.user.answers = dict.fromkeys(["empty_balance", "dispute", "return_payout"], False)
        trial.user.answers |= {"good_account": [f"{GOOD_ACCOUNT} HDFC0000053"], "dead_account": [""]}
        sections = {section: {"chhota": chhota.settings} for section in ("providers", "payout_providers")}
        await trial.run(settings=Settings(**sections))
    assert failures(trial) == {}
    assert ending_in("holds", trial.results) >= {"card", "refund", "refund_listed", "payout", "webhooks"}


# The command


async def start(trial, folder, *arguments, **changes):
    environment = {
        f"EKBAAR_{name.upper()}": json.dumps(each) for name, each in trial.sections(**changes).items()
    }
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    command = [sys.executable, "-m", "ekbaar", "trial", "--port", "0", "--wait", "0", *arguments]
    return await asyncio.create_subprocess_exec(*command, cwd=folder, env=os.environ | environment, **pipes)


@at("razorpay")
async def test_the_command_guides_on_standard_error_and_reports_on_standard_output(trial, tmp_path):
    await trial.fake.set("quirks", disputes_unpaged=True)
    process = await start(trial, tmp_path, "--only", "lists")
    prompt = (await process.stderr.readuntil(b"Enter to skip: ")).decode()
    assert "Pay ₹100.00 by card" in prompt
    async with trial.fake.http.get(f"{trial.fake.sandbox.url}/control/calls") as response:
        reference = json.loads((await response.json())["items"][-1]["body"])["receipt"]
    await trial.fake.pay(reference, "success")
    report = (await process.communicate(b"what?\nY\n"))[0].decode()
    assert process.returncode == 1
    assert "Holds: 2. Does not hold: 1. Not tried: 1." in report
    assert "GET /razorpay/v1/disputes?from&to&count&skip -> 400 {error: {" in report
    assert list(tmp_path.iterdir()) == []


@at("cashfree")
async def test_with_nobody_to_answer_it_makes_the_checks_that_need_nobody(trial, tmp_path):
    process = await start(trial, tmp_path, "--json")
    results = json.loads((await process.communicate(b""))[0])
    assert process.returncode == 0
    assert {each["check"] for each in results if each["verdict"] == "holds"} == {
        *("keys", "repeated_order", "upi_start", "closing", "customers", "balance")
    }


@at("razorpay")
async def test_a_trial_that_is_interrupted_still_reports(trial, tmp_path):
    process = await start(trial, tmp_path)
    await process.stderr.readuntil(b"Enter to skip: ")
    process.send_signal(signal.SIGINT)
    report = (await process.stdout.read()).decode()
    assert (await process.wait(), "Holds: 3." in report) == (130, True)


@at("razorpay")
async def test_the_command_makes_no_call_with_live_keys(trial, tmp_path):
    process = await start(trial, tmp_path, key_id="rzp_live_00000000000001")
    report, complaint = await process.communicate(b"")
    assert (process.returncode, report, b"takes only test keys" in complaint) == (1, b"", True)
    async with trial.fake.http.get(f"{trial.fake.sandbox.url}/control/calls") as response:
        assert (await response.json())["total"] == 0
