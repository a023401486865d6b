"""A bank file and its payouts say what they wait for."""

from tests.operators import Tab
from tests.payouts.bank_files.conftest import open_bank

__all__ = ["open_bank"]


async def test_a_bank_file_says_what_it_waits_for_and_who_released_it(open_bank):
    bank, market = await open_bank()
    file, tab = await bank.draft(silks=100_00), await Tab(market).sign_in_as("reader", "finance")
    path, (payout,) = f"/bank-files/{file['id']}", await market.payouts()
    assert "It waits for two people in finance" in (await tab.get(path)).text
    assert "Waiting for its file to be released" in (await tab.get(f"/payouts/{payout['id']}")).text

    file = await bank.release(file)
    text = (await tab.get(path)).text
    assert "It waits for finance to download it" in text
    assert "Asked by maker, approved by checker" in text
    upload_id = await bank.send(file)
    assert "It waits for the bank's response" in (await tab.get(path)).text
    assert "could not stop ₹100.00" in (await tab.post("/sellers/silks/pause", {"reason": "KYC"})).text

    await bank.import_response_to(upload_id)
    assert "The bank has paid it" in (await tab.get(path)).text
    assert "could not stop" not in (await tab.get("/sellers/silks")).text
