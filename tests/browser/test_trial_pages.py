"""The trial's pages really hand a person over, under the pay page's content policy."""

import re

import pytest

from tests.app.trial.tester import open_bench


@pytest.fixture(params=["razorpay", "cashfree"])
async def bench(request, tmp_path):
    async with open_bench(request.param, tmp_path) as bench:
        yield bench


async def test_each_method_is_paid_from_the_trials_pages(bench, browser):
    page = await browser.open()

    async def pay_in_browser(step):
        if step.name != "pay":
            return None
        await page.goto(re.match(r"Open (\S+)", step.prompt)[1])
        await page.get_by_role("button", name="Go to the aggregator's page").click()
        await page.get_by_role("button", name="Approve").click()
        await page.get_by_text("You are back from the aggregator").wait_for()
        return True

    bench.person.answer = pay_in_browser
    await bench.twin.set("quirks", upi_disabled=True)
    results = await bench.run(
        "payments", checkout_script_url=f"{bench.twin.settings['base_url']}/checkout.js"
    )
    assert [results[each].verdict for each in ("upi_checkout", "card", "netbanking", "wallet")] == [
        "holds"
    ] * 4
