"""The trial's pages really send the user to the aggregator, under the pay page's content policy."""

import re

import pytest

from tests.app.trial.tester import open_trial


@pytest.fixture(params=["razorpay", "cashfree"])
async def trial(request, tmp_path):
    async with open_trial(request.param, tmp_path) as trial:
        yield trial


async def test_each_method_is_paid_from_the_trials_pages(trial, browser):
    page = await browser.open()

    async def pay_in_browser(step):
        if step.name != "pay":
            return None
        await page.goto(re.match(r"Open (\S+)", step.prompt)[1])
        await page.get_by_role("button", name="Go to the aggregator's page").click()
        await page.get_by_role("button", name="Approve").click()
        await page.get_by_text("You are back from the aggregator").wait_for()
        return True

    trial.user.answer = pay_in_browser
    await trial.fake.set("quirks", upi_disabled=True)
    results = await trial.run(
        "payments", checkout_script_url=f"{trial.fake.settings['base_url']}/checkout.js"
    )
    assert [results[each].verdict for each in ("upi_checkout", "card", "netbanking", "wallet")] == [
        "holds"
    ] * 4
