from tests.operators import Tab, hash_cheaply
from tests.payouts.bank_files.bank import ACCOUNTS


async def test_finance_releases_and_downloads_a_file_and_imports_its_response_in_the_console(
    open_bank, monkeypatch
):
    hash_cheaply(monkeypatch)
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00, wool=200_00)
    path = f"/console/bank-files/{file['id']}"
    asha, ravi = [await Tab(market).sign_in_as(name, "finance") for name in ("asha", "ravi")]
    support = await Tab(market).sign_in_as("sana", "support")
    assert path in (await asha.get(f"/runs/{file['run_id']}")).links
    assert path in (await support.get("/bank-files")).links

    (release,) = [link for link in (await asha.get(path)).links if "release_bank_file" in link]
    form = await asha.get(release)
    asked = await asha.post(
        "/ask/release_bank_file", {"bank_file_id": file["id"], "reason": "Daily"}, form_page=form
    )
    assert "2 payouts of ₹300.00" in asked.text
    await ravi.post(f"{asked.url}/approve")

    assert (await support.get(f"{path}/content")).status == 403
    download, file = await asha.get(f"{path}/content"), await bank.reload(file)
    assert file["name"] in download.headers["Content-Disposition"]
    assert ACCOUNTS["silks"] in download.html
    shown = await ravi.get(path)
    assert "It was downloaded by" in shown.text
    assert ACCOUNTS["silks"] not in shown.html

    response = await bank.response(await bank.send(file))
    refused = await asha.post("/bank-responses", file=("wrong.csv", download.html.encode(), "text/csv"))
    assert "not the file that went to the bank" in refused.text
    done = await asha.post("/bank-responses", file=("response.csv", response, "text/csv"))
    assert (done.url, "2 paid" in done.text) == (path, True)
    assert "must not go to the bank again" in done.text
    assert file["id"] in (await support.search(await bank.reference(file, "wool"))).text
