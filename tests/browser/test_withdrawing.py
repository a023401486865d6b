"""A wrong file in the console: stopped at its preview, or withdrawn by two people."""

from playwright.async_api import expect

from tests.backoffice.recon.conftest import Finance
from tests.backoffice.recon.test_bank import statement
from tests.browser.test_console import follow, press, sign_in


async def test_a_strangers_file_stops_at_its_preview_and_an_import_is_withdrawn(market, browser):
    finance = Finance(market)
    await finance.upload(statement(finance, 0, (1, 70, "CASH"), (1, 5, "INTEREST")), filename="wrong.csv")
    await finance.run()
    maker = await sign_in(market, browser, "maker", "finance")
    await follow(maker, "Reconciliation", "Upload a file")
    files_url = maker.url
    stranger = statement(finance, 9000, (0, 1, "CASH"), account=None).encode()
    await maker.get_by_label("A bank statement").set_input_files(
        {"name": "other.csv", "mimeType": "text/csv", "buffer": stranger}
    )
    await press(maker, "Preview")
    await expect(maker.get_by_role("alert")).to_contain_text("does not continue the statements of main")
    await expect(maker.get_by_role("button", name="Import and reconcile")).to_have_count(0)

    await maker.goto(files_url)
    await follow(maker, "Withdraw")
    await maker.get_by_label("Reason").fill("The other company's account")
    await press(maker, "Ask for approval")
    checker = await sign_in(market, browser, "checker", "finance")
    await follow(checker, "1 to approve", "Withdraw import")
    await expect(checker.locator("tbody").first.locator("tr")).to_have_text(
        ["bank:main ₹75.00", "suspense ₹75.00"]
    )
    await press(checker, "Approve")
    await market.wait()
    assert (await market.balances(), await finance.cases()) == ({}, [])
    await maker.goto(files_url)
    await expect(maker.get_by_role("row").filter(has_text="wrong.csv")).to_contain_text("Withdrawn")
