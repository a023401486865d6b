import pytest

from tests.market import DAY, HOUR, MINUTE


def verdict(account):
    return account["status"], account["reason"]


@pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
async def test_a_penny_drop_verifies_rejects_or_asks_a_person_and_is_booked_once(open_market, provider):
    market = await open_market(only=provider, taxed=True)
    account = await market.add_bank_account(
        "silks", "0011223344", name_at_bank="M/S MYSURU SILKS PRIVATE LIMITED"
    )
    assert (verdict(account), account["hold_until"]) == (("VERIFIED", None), None)
    assert await market.add_bank_account("silks", "0011 2233 44") == account
    bank = "bank:main" if provider == "razorpay" else "bank:cashfree"
    assert await market.balances() == {bank: -3_36, "provider_fees": 3_00, "gst_input": 36}

    assert (await market.add_bank_account("wool", status="invalid"))["status"] == "REJECTED"
    assert verdict(await market.add_bank_account("wool", name_at_bank="ACME TOOLS")) == (
        "REJECTED",
        "name_different",
    )
    doubtful = await market.add_bank_account("wool", name_at_bank="LEH WOOL HOUSE")
    assert (verdict(doubtful), await market.case_kinds()) == (
        ("VERIFYING", "name_doubtful"),
        ["bank_account_doubtful"],
    )
    assert doubtful["hold_until"] is None  # Correcting a refused account takes nothing from anybody.

    await market.add_seller("wool", name="Somebody Else")
    approval = await market.approved("name_override", bank_account_id=doubtful["id"])
    assert '"LEH WOOL HOUSE"' in approval["summary"]
    assert '"Somebody Else"' in approval["summary"]
    assert (verdict(await market.get("/sellers/wool/bank-account")), await market.cases()) == (
        ("VERIFIED", None),
        [],
    )


async def test_a_slow_penny_drop_is_waited_for_and_one_with_no_result_is_not_made_for_ever(market):
    assert verdict(await market.add_bank_account("silks", slow=True)) == ("VERIFYING", None)
    await market.add_bank_account("wool", status="no_verdict")
    for _ in range(5):
        await market.skip(3 * HOUR)
    assert verdict(await market.get("/sellers/silks/bank-account")) == ("VERIFIED", None)
    account = await market.get("/sellers/wool/bank-account")
    assert (verdict(account), await market.case_kinds()) == (
        ("VERIFYING", "no_verdict"),
        ["bank_account_doubtful"],
    )
    assert len([call for call in await market.calls("penny_drop") if call["method"] == "POST"]) == 1 + 4
    problem = await market.approval_refused("name_override", bank_account_id=account["id"])
    assert problem["code"] == "wrong_bank_account_state"

    body = {"account_number": "0011223344", "ifsc": "HDFC1000001"}
    assert (await market.refused("PUT", "/sellers/wool/bank-account", body))["field"] == "ifsc"
    body["ifsc"] = "HDFC0000001"
    assert (await market.refused("PUT", "/sellers/nobody/bank-account", body))["status"] == 404


async def test_an_outage_of_minutes_does_not_use_up_the_penny_drops(market):
    await market.fault("penny_drop", "http_502")
    await market.add_bank_account("wool")
    for _ in range(5):
        await market.skip(4 * MINUTE)
    await market.clear_faults()
    await market.skip(HOUR)
    assert verdict(await market.get("/sellers/wool/bank-account")) == ("VERIFIED", None)


async def test_a_change_of_account_holds_payouts_for_a_day_and_one_already_sent_keeps_its_destination(
    payout_market,
):
    old = await payout_market.get("/sellers/silks/bank-account")
    await payout_market.earn("silks", 100_00)
    await payout_market.fault("payout", "drop_reply", times=1)
    await payout_market.run_payouts()
    await payout_market.add_bank_account("silks", "0099887766")
    await payout_market.earn("silks", 200_00)
    await payout_market.skip(DAY - MINUTE)
    assert (await payout_market.run_payouts(), await payout_market.seller_balance("silks")) == (
        [],
        (0, 200_00, 0, 100_00),
    )
    assert (await payout_market.get("/payout-runs"))["items"][0]["left_out"] == {"account_on_hold": 1}

    await payout_market.skip(MINUTE)
    await payout_market.run_payouts()
    paid = [
        (each["account_number"][-4:], each["amount_paise"])
        for each in (await payout_market.control("books", "GET"))["payouts"]
    ]
    assert paid == [(old["account_number"][-4:], 100_00), ("7766", 200_00)]
    assert (await payout_market.events_of_seller("silks")).count("seller.bank_account_changed") == 1


async def test_a_payout_that_has_yet_to_go_is_not_sent_to_an_account_that_was_since_replaced(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.fault("payout", "http_429")
    (payout,) = await payout_market.run_payouts()
    await payout_market.post(
        "/payouts/pause", {"seller_id": "silks", "reason": "The account may be a thief's."}
    )
    await payout_market.clear_faults()
    await payout_market.skip(HOUR)
    assert (await payout_market.reload(payout))["reason"] == "paused"

    account = await payout_market.add_bank_account("silks")
    await payout_market.post("/payouts/resume", {"seller_id": "silks"})
    assert verdict(await payout_market.reload(payout)) == ("FAILED", "account_changed")
    assert (await payout_market.provider_amounts("payouts"), await payout_market.seller_balance("silks")) == (
        [],
        (0, 100_00, 0, 0),
    )

    await payout_market.approved("end_account_hold", bank_account_id=account["id"])
    assert [each["bank_account_id"] for each in await payout_market.run_payouts()] == [account["id"]]
