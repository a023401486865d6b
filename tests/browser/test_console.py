"""The console as its operators use it."""

from datetime import timedelta

import pyotp
import pytest
from playwright.async_api import expect

from ekbaar.app.console.app import ROUTES
from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.browser.sample_data import MARKUP, link_pattern, trade
from tests.payouts.bank_files.conftest import open_bank

__all__ = ["open_bank"]


@pytest.fixture
async def trading(open_market, open_receiver):
    return await trade(open_market, open_receiver)


async def sign_in(market, browser, name, role, **options):
    login = await make_login(market.stack.services, name, Role(role))
    page = await browser.open(f"{market.addresses.api_url}/console", **options)
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Password").fill(login.password)
    totp = pyotp.TOTP(login.totp_secret)
    await page.get_by_label("Authenticator code").fill(
        totp.at(market.stack.services.real_time.now() + timedelta(seconds=30))
    )
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("heading", name="Today")).to_be_visible()
    return page


async def follow(page, *names):
    for name in names:
        await page.get_by_role("link", name=name).first.click()


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def test_support_traces_a_utr_to_the_bank_and_the_seller_on_a_phone(trading, browser):
    market, traded = trading
    await traded.finance.morning()
    page = await sign_in(market, browser, "helper", "support", phone=True)
    await page.get_by_label("Search").fill(traded.payment["utr"])
    await page.keyboard.press("Enter")

    await expect(page.get_by_role("heading", level=1)).to_contain_text("₹1,24,000.00")
    await expect(page.locator(".summary")).to_contain_text("reached our bank on")
    await expect(page.locator("blockquote")).to_have_text("Your payment has been received.")
    await expect(page.locator(".timeline li")).to_contain_text(
        [
            "Attempt 1 began",
            "Webhook from Razorpay",
            "Attempt 1 succeeded By a status check",
            "Journal: capture",
            "Journal: release",
        ]
    )
    await expect(page.locator(".timeline li")).to_contain_text(
        ["Razorpay settled the payment", "That batch reached our bank"]
    )
    await follow(page, "Payout to Mysuru Silks Pvt Ltd: paid")
    await expect(page.locator("main")).to_contain_text("Matched")


async def test_two_operators_resolve_a_case_from_an_uploaded_statement(trading, browser):
    market, traded = trading
    maker = await sign_in(market, browser, "maker", "finance")
    await follow(maker, "Reconciliation", "Upload a file")
    statement = {"name": "june.csv", "mimeType": "text/csv", "buffer": await traded.finance.download("bank")}
    await maker.get_by_label("A bank statement").set_input_files(statement)
    await press(maker, "Preview")
    await expect(maker.locator("main")).to_contain_text("Adds up")
    await expect(maker.locator("table")).to_contain_text(MARKUP)
    assert await market.sql("SELECT FROM bank_lines") == []
    await press(maker, "Import and reconcile")
    await expect(maker.get_by_role("status")).to_contain_text("0 already known")
    await market.wait()

    await follow(maker, "Cases")
    await maker.get_by_role("row").filter(has_text="₹4,321.00").get_by_role("link").click()
    case_url, before = maker.url, await market.balances()
    await maker.get_by_label("Owner").select_option("maker")
    await press(maker, "Assign")
    await maker.get_by_label("What have you found out?").fill("The bank says it is interest.")
    await press(maker, "Add note")
    await follow(maker, "Book an adjustment")
    await maker.get_by_label("Account 2").fill("interest")
    await maker.get_by_label("Reason").fill("Interest")
    browser.allow("status of 400")
    await press(maker, "Ask for approval")
    await expect(maker.get_by_role("alert")).to_contain_text("Line 2 account: interest is not an account")
    await maker.get_by_label("Account 2").fill("other_income")
    await maker.get_by_role("button", name="Ask for approval").dblclick()
    await expect(maker.locator("main")).to_contain_text("somebody else must approve it")
    assert await market.balances() == before

    checker = await sign_in(market, browser, "checker", "finance")
    await follow(checker, "1 to approve", "Adjustment")
    await expect(checker.locator("tbody").first.locator("tr")).to_have_text(
        ["suspense ₹4,321.00", "other_income ₹4,321.00"]
    )
    await press(checker, "Approve")
    await expect(checker.get_by_role("status")).to_have_text("Approved, and done.")
    assert (await market.balances())["other_income"] == 4321_00

    await maker.goto(case_url)
    await expect(maker.get_by_role("heading", level=1)).to_contain_text("Closed")
    await expect(maker.locator(".notes li")).to_contain_text(["it is interest", "Asked for apr_"])
    await follow(checker, "Reports", "Cash cover")
    async with checker.expect_download() as download:
        await press(checker, "Download CSV")
    assert "In the bank" in (await (await download.value).path()).read_text()


async def test_each_role_is_denied_higher_roles_actions_even_with_an_edited_form(market, browser):
    browser.allow("status of 403")
    console, payment = f"{market.addresses.api_url}/console", await market.paid()
    roles = {"helper": "support", "maker": "finance", "boss": "admin"}
    pages = {name: await sign_in(market, browser, name, role) for name, role in roles.items()}
    for path, statuses in {
        "/trail": [403, 200, 200],
        "/ask/adjustment": [403, 200, 200],
        "/operators": [403, 403, 200],
    }.items():
        assert [(await page.goto(console + path)).status for page in pages.values()] == statuses

    boss = pages["boss"]
    await boss.goto(f"{console}/ask/withdrawal")
    for label, text in {"Amount": "10", "UTR": "HDFC12345678", "Reason": "Dividend"}.items():
        await boss.get_by_label(label).fill(text)
    await press(boss, "Ask for approval")
    await expect(boss.get_by_role("button", name="Withdraw")).to_be_visible()
    approval_url = boss.url
    for name, refusal in {
        "helper": "needs the finance role",
        "boss": "The maker cannot be the checker",
    }.items():
        await pages[name].goto(approval_url)
        await expect(pages[name].get_by_role("button", name="Approve")).to_have_count(0)
        await (
            pages[name]
            .locator(".search")
            .evaluate("(form, url) => { form.action = url; form.submit() }", f"{approval_url}/approve")
        )
        await expect(pages[name].locator("main")).to_contain_text(refusal)

    await pages["helper"].goto(f"{console}/ask/refund?payment_id={payment['id']}&amount_paise=5&reason=Late")
    await follow(boss, "Operators")
    await boss.get_by_role("row").filter(has_text="helper").get_by_text("Disable", exact=True).click()
    await press(boss, "Yes, disable helper")
    await expect(boss.get_by_role("status")).to_contain_text("helper is disabled")
    await press(pages["helper"], "Refund")
    await expect(pages["helper"].locator("main")).to_contain_text("that form was not carried out")
    assert (await market.reload(payment))["refunds"] == []
    assert [each["status"] for each in (await market.get("/approvals"))["items"]] == ["PENDING"]


async def test_every_page_fits_a_phone_and_keeps_markup_as_text(trading, browser):
    market, traded = trading
    await traded.finance.morning()
    lines = [{"account": "write_offs", "debit_paise": 1}, {"account": "rounding", "credit_paise": 1}]
    await market.approved("adjustment", lines=lines, reason=MARKUP)
    page = await sign_in(market, browser, "boss", "admin", phone=True)
    waiting, seen, with_markup = ["/console"], {}, set()
    while waiting:
        link = waiting.pop(0)
        # A batch lists its payments by their random ids. Ours lead to their pages, and the stranger's to "not found".
        pattern = link if "/find/pay_" in link else link_pattern(link)
        if pattern in seen or link.endswith("/template") or link.startswith("/console/exports/"):
            continue
        reply = await page.goto(market.addresses.api_url + link)
        seen[pattern] = page.url.partition("?")[0].removeprefix(market.addresses.api_url + "/console")
        links, text, planted, width = await page.evaluate(
            """[[...document.links].map(a => a.pathname + a.search), document.body.textContent,
                document.querySelectorAll('img, b').length, document.documentElement.scrollWidth]"""
        )
        assert (reply.status, planted, width) == (200, 0, 360), link
        waiting += [each for each in links if "subject_id" not in each and "/ledger/" not in each]
        waiting += [each for each in links if "/ledger/seller_held" in each]
        if MARKUP in text:
            with_markup.add(link_pattern(link)[0])

    assert with_markup >= {
        f"/console/{path}" for path in ("sellers", "sellers/odd", "recon/bank", "payments", "trail")
    }
    pages = {
        path for route in ROUTES if "GET" in route.http_methods and route.opt["role"] for path in route.paths
    }
    reached = {path or "/" for path in seen.values()}
    reached |= {path.rpartition("/")[0] + "/{id:str}" for path in reached}
    unreached = {each for each in pages - reached if not each.startswith("/bank-files")}  # Those are next.
    assert unreached == {
        "/search",
        "/evidence/{id:str}",
        "/recon/previews/{id:str}",
        "/moving-in/template",
        "/moving-in/files/{id:str}",
        "/moving-in/files/{id:str}/content",
        "/spreadsheets/{id:str}",
        "/exports/{id:str}",
        "/invoices/{id:str}",
        "/tax-deposits/{id:str}",
    }


async def test_the_pages_of_bank_files_fit_a_phone(open_bank, browser):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=100_00, wool=200_00))
    page = await sign_in(market, browser, "clerk", "finance", phone=True)
    for path in ("", f"/{file['id']}"):
        reply = await page.goto(f"{market.addresses.api_url}/console/bank-files{path}")
        assert (reply.status, await page.evaluate("document.documentElement.scrollWidth")) == (200, 360)
    async with page.expect_download() as download:
        await follow(page, "Download")
    assert (await download.value).suggested_filename == file["name"]
