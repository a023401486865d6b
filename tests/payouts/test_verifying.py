"""Who verifies an account when the provider that pays cannot: another account, another provider, or two people."""

from contextlib import asynccontextmanager

import asyncpg
import pytest

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import BankFileSettings, Settings
from ekbaar.devkit.stack.running import running_stack
from ekbaar.sandbox.bank import ACCOUNT_NUMBERS
from ekbaar.sandbox.cashfree.payouts.fake import SAMPLE_SETTINGS as CASHFREE
from tests.market import DAY, HOUR, Market, folder_at_noon
from tests.operators import Tab

NUMBER = "001122334455"
CHEQUE = {"name_at_bank": "MYSURU SILKS PVT LTD", "account_number": NUMBER, "ifsc": "HDFC0000001"}
FROM_LITE = {
    "bank_accounts": {"lite": ACCOUNT_NUMBERS["lite"]},
    "penny_drops": {
        "provider": "razorpay",
        "account_number": ACCOUNT_NUMBERS["lite"],
        "bank_account": "lite",
    },
}
BY_HAND = {"penny_drops": {"provider": "none"}}


async def verdict(market, seller_id="silks"):
    account = await market.get(f"/sellers/{seller_id}/bank-account")
    return account["status"], account["reason"]


async def is_paid(market):
    await market.earn("silks", 100_00)
    await market.run_payouts()
    return await market.seller_balance("silks") == (0, 0, 0, 100_00)


@pytest.fixture
def restart(database, database_url, session, tmp_path):
    """One market, which can be stopped and started with other settings."""
    folder = folder_at_noon(tmp_path)

    @asynccontextmanager
    async def restart(adjust=lambda settings: settings, **given):
        settings = Settings(database_connections=4, reconcile_daily=False, audit_nightly=False, **given)
        async with running_stack(folder, database_url, settings, adjust=adjust) as stack:
            await stack.time.finish_work()
            market = Market(session, stack.addresses, database, stack)
            await market.add_sellers()
            yield market
            assert await market.audit_faults() == []

    return restart


def paying_by(*names, **changes):
    def adjust(settings):
        providers = {name: settings.payout_providers[name].model_copy(update=changes) for name in names}
        return settings.model_copy(update={"payout_providers": providers})

    return adjust


async def test_a_current_account_is_seen_to_refuse_drops_and_naming_lite_fixes_every_account(restart):
    async with restart() as market:
        await market.control("quirks", provider="razorpay", current_account=True)
        await market.add_bank_account("silks")
        for _ in range(5):  # more than the drops that an account may have
            await market.skip(2 * DAY)
        (case,) = await market.cases()
        assert await verdict(market) == ("VERIFYING", "drops_not_offered")
        assert "`penny_drops`" in case["summary"]
        assert await market.balances() == {}
        await market.control("bank-accounts", account_number=NUMBER, slow=True)
        await market.add_bank_account("wool", NUMBER)

    async with restart(**FROM_LITE) as market:
        await market.skip(2 * DAY)
        await market.skip(HOUR)
        assert [await verdict(market, each) for each in ("silks", "wool")] == [("VERIFIED", None)] * 2
        assert await market.cases() == []
        assert await market.balances() == {"bank:lite": -6_72, "provider_fees": 6_00, "gst_input": 72}


async def test_a_provider_that_only_verifies_needs_only_its_verification_keys(restart):
    def adjust(settings):
        drops = settings.penny_drops.model_copy(
            update={"base_url": settings.payout_providers["cashfree"].base_url}
        )
        return paying_by("razorpay")(settings).model_copy(update={"penny_drops": drops})

    drops = {
        "provider": "cashfree",
        "key_id": CASHFREE["verification_key_id"],
        "key_secret": CASHFREE["verification_key_secret"],
        "bank_account": "cashfree",
        "fee_paise": 200,
    }
    async with restart(adjust, penny_drops=drops) as market:
        assert (await market.add_bank_account("silks"))["status"] == "VERIFIED"
        assert (await market.balances())["bank:cashfree"] == -3_36
        calls = [(each["provider"], each["call"]) for each in await market.calls()]
        assert calls == [("cashfree", "penny_drop"), ("razorpay", "payee"), ("razorpay", "payee")]


@pytest.mark.parametrize(
    ("beside", "outcome", "calls"),
    [((), ("VERIFYING", "no_penny_drop"), []), (("cashfree",), ("VERIFIED", None), ["penny_drop"])],
)
async def test_a_bank_file_leaves_verifying_to_another_provider_or_to_people(restart, beside, outcome, calls):
    def adjust(settings):
        providers = {"bank_file": BankFileSettings(), **paying_by(*beside)(settings).payout_providers}
        return settings.model_copy(update={"payout_providers": providers})

    async with restart(adjust) as market:
        await market.add_bank_account("silks")
        assert (await verdict(market), [each["call"] for each in await market.calls()]) == (outcome, calls)


async def test_the_first_provider_that_supports_penny_drops_makes_them(restart):
    adjust = paying_by("cashfree", "razorpay", verification_key_id=None, verification_key_secret=None)
    async with restart(adjust) as market:
        assert (await market.add_bank_account("silks"))["status"] == "VERIFIED"
        assert [each["provider"] for each in await market.calls("penny_drop")] == ["razorpay"]


@pytest.mark.parametrize(
    ("drops", "message"),
    [
        ({"provider": "cashfre"}, "penny_drops needs key_id and key_secret"),
        ({"provider": "razorpay", "bank_account": "lite"}, "penny_drops.bank_account must be one of"),
        ({"provider": "razorpay", "key_id": "a b", "key_secret": "c"}, "penny_drops.key_id must be"),
    ],
)
async def test_a_verifier_that_cannot_work_stops_the_start(restart, drops, message):
    with pytest.raises(SetupError, match=message):
        async with restart(penny_drops=drops):
            pass


async def test_with_no_verifier_an_account_waits_for_two_people_who_have_seen_its_number(open_market):
    market = await open_market(return_window_days=0, **BY_HAND)
    given = {"account_number": NUMBER, "ifsc": "HDFC0000001"}
    account = await market.call_ok("PUT", "/sellers/silks/bank-account", given)
    assert (account["status"], account["reason"]) == ("VERIFYING", "no_penny_drop")
    assert await market.add_bank_account("silks", NUMBER) == account
    (case,) = await market.cases()
    assert case["ours"]["bank_account_id"] == account["id"]

    asked = {"bank_account_id": account["id"], **CHEQUE}
    for field, other in (("account_number", "991122334455"), ("ifsc", "HDFC0000002")):
        assert (await market.approval_refused("verify_account", **asked | {field: other}))["field"] == field
    with pytest.raises(asyncpg.CheckViolationError, match="a maker and a checker"):
        await market.sql("UPDATE bank_accounts SET status = 'VERIFIED', reason = NULL")

    approval = await market.approved("verify_account", **asked)
    assert approval["summary"].endswith("with no penny drop.")
    assert NUMBER not in str(approval)
    assert (await verdict(market), await market.cases()) == (("VERIFIED", None), [])
    assert (await market.approval_refused("verify_account", **asked))["code"] == "wrong_bank_account_state"
    assert await is_paid(market)
    assert await market.calls("penny_drop") == []

    changed = await market.add_bank_account("silks", "5544332211")
    evidence = {"account_number": "5544 3322 11", "name_at_bank": "A THIEF", "bank_account_id": changed["id"]}
    assert "do not match" in (await market.approved("verify_account", **asked | evidence))["summary"]
    assert (
        (await market.get("/sellers/silks/bank-account"))["hold_until"] == changed["hold_until"] is not None
    )


async def test_support_verifies_an_account_in_the_console_and_finance_checks_it(open_market):
    market = await open_market(**BY_HAND)
    account = await market.add_bank_account("silks", NUMBER)
    maker = await Tab(market).sign_in_as("helper", "support")
    checker = await Tab(market).sign_in_as("second", "finance")
    form = f"/ask/verify_account?bank_account_id={account['id']}"
    assert form in (await maker.get("/sellers/silks")).html
    assert form in (await checker.get(f"/cases/{(await market.cases())[0]['id']}")).html

    fields = {"bank_account_id": account["id"], "reason": "Cheque", **CHEQUE}
    asked = await maker.post("/ask/verify_account", fields, form_page=await maker.get(form))
    assert (NUMBER in asked.html, await verdict(market)) == (False, ("VERIFYING", "no_penny_drop"))
    await checker.post(f"{asked.url}/approve")
    assert await verdict(market) == ("VERIFIED", None)


@pytest.mark.parametrize("at_bank", [{"status": "invalid"}, {"name_at_bank": "ACME TOOLS"}, {"slow": True}])
async def test_people_cannot_verify_an_account_against_the_banks_answer(market, at_bank):
    account = await market.add_bank_account("silks", NUMBER, **at_bank)
    problem = await market.approval_refused("verify_account", bank_account_id=account["id"], **CHEQUE)
    assert problem["code"] == "wrong_bank_account_state"


@pytest.mark.parametrize("fault", ["http_400", "http_401"])
async def test_people_can_verify_an_account_whose_drop_is_refused_and_no_more_are_tried(market, fault):
    await market.fault("penny_drop", fault)
    account = await market.add_bank_account("silks", NUMBER)
    assert (bool(account["reason"]), len(await market.cases())) == (True, 1)
    await market.approved("verify_account", bank_account_id=account["id"], **CHEQUE)
    await market.clear_faults()
    await market.skip(3 * DAY)
    assert (await verdict(market), len(await market.calls("penny_drop"))) == (("VERIFIED", None), 1)


async def test_an_account_follows_a_change_of_verifier(restart):
    async with restart() as market:
        await market.fault("penny_drop", "http_429")
        await market.add_bank_account("silks")
        assert await verdict(market) == ("VERIFYING", None)
    async with restart(paying_by("cashfree"), **BY_HAND) as market:
        await market.wait()
        assert await verdict(market) == ("VERIFYING", "no_penny_drop")
        assert await market.case_kinds() == ["bank_account_doubtful"]
    async with restart(paying_by("cashfree")) as market:
        await market.wait()
        assert (await verdict(market), await market.cases()) == (("VERIFIED", None), [])


@pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
async def test_a_payee_is_registered_in_the_name_that_the_bank_holds(open_market, provider):
    market = await open_market(only=provider, return_window_days=0)
    await market.add_bank_account("silks", name_at_bank="M/S MYSURU SILKS PRIVATE LIMITED", checks_name=True)
    assert await is_paid(market)
