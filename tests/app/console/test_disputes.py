"""What became of our answer to a dispute, and its evidence."""

import asyncio
import re

import pytest

from tests.market import DAY, HOUR
from tests.operators import Tab

PDF = ("proof.pdf", b"%PDF-1.4", "application/pdf")
TEXT = "It was <b>delivered</b>."


@pytest.fixture
async def market(open_market):
    return await open_market(only="razorpay")


@pytest.fixture
async def tab(market):
    return await Tab(market).sign_in_as("asha", "support")


@pytest.fixture
async def dispute(market):
    payment = await market.paid()
    await market.control("disputes", reference=payment["id"], status="open")
    return (await market.reload(payment))["disputes"][0]


def path_of(dispute):
    return f"/disputes/{dispute['id']}"


def ticked(page):
    return re.findall(r'name="cite\.(\w+)" checked', page.html)


def typed(page):
    return re.search(r'name="summary"[^>]*>(.*?)</textarea>', page.html, re.S)[1]


async def add_file(tab, dispute, file=PDF):
    page = await tab.post(f"{path_of(dispute)}/evidence", file=file)
    return re.findall(r'name="cite\.(\w+)"', page.html)[-1]


async def contest(tab, dispute, *cited):
    fields = {"summary": TEXT} | {f"cite.{each}": "on" for each in cited}
    await tab.post(f"{path_of(dispute)}/contest", fields)
    await tab.market.wait()
    return await tab.get(path_of(dispute))


async def move(market, dispute, status, **more):
    await market.control("disputes", reference=dispute["payment_id"], status=status, **more)
    return await market.reload(dispute)


async def test_a_refused_contest_says_why_and_is_kept_for_another_try(market, tab, dispute):
    cited, _ = await add_file(tab, dispute), await add_file(tab, dispute)
    await market.fault("dispute", "http_400", times=1)
    page = await contest(tab, dispute, cited)

    answer = (await market.reload(dispute))["answer"]
    assert (answer["status"], answer["summary"], answer["evidence_ids"]) == ("REFUSED", TEXT, [cited])
    assert (answer["answered_by"], answer["sent_at"]) == ("operator asha", None)
    for expected in ("Our contest Refused", answer["reason"], "By operator asha", "Accept or contest it by"):
        assert expected in page.text
    assert (typed(page), ticked(page)) == ("It was &lt;b&gt;delivered&lt;/b&gt;.", [cited])
    assert re.search(r"Answer refused .* left", (await tab.get("/disputes")).text)
    assert re.search("1 dispute to answer.* 1 refused answer", (await tab.get("/")).text)
    assert await market.case_kinds() == ["dispute_needs_answer"]

    assert "Our contest Sent" in (await contest(tab, dispute, cited)).text
    sent = await market.reload(dispute)
    assert (sent["status"], sent["answer"]["status"], sent["answer"]["reason"]) == (
        "UNDER_REVIEW",
        "SENT",
        None,
    )
    assert "No approval, case or dispute needs you" in (await tab.get("/")).text


async def test_a_contest_that_never_arrives_keeps_its_countdown_and_is_never_called_sent(
    market, tab, dispute
):
    cited = await add_file(tab, dispute)
    await market.fault("dispute", "http_500")
    page = await contest(tab, dispute, cited)

    answer = (await market.reload(dispute))["answer"]
    assert (answer["status"], bool(answer["next_try_at"])) == ("WAITING", True)
    for expected in ("Our contest Waiting", answer["reason"], "The next try is at", "from now"):
        assert expected in page.text
    assert re.search(r"Answer not sent yet .* left", (await tab.get("/disputes")).text)
    assert "1 answer not sent yet" in (await tab.get("/")).text
    assert "is being sent" in (await tab.post(f"{path_of(dispute)}/evidence/remove", {"remove": cited})).text

    await market.skip(30 * DAY)
    assert "1 overdue dispute" in (await tab.get("/")).text
    answer = (await move(market, dispute, "lost"))["answer"]
    assert (answer["status"], answer["next_try_at"]) == ("REFUSED", None)
    assert "was lost before" in (await tab.get(path_of(dispute))).text


async def test_a_contest_that_went_through_unconfirmed_is_sent_with_a_warning(market, tab, dispute):
    cited = await add_file(tab, dispute)
    await market.fault("dispute", "http_500")
    await contest(tab, dispute, cited)
    assert (await move(market, dispute, "under_review"))["answer"]["status"] == "SENT"
    assert "Check on their dashboard that they have every file" in (await tab.get(path_of(dispute))).text


async def test_a_refused_acceptance_shows_through_the_api_with_the_key_that_asked(market, dispute):
    await market.fault("dispute", "http_400", times=1)
    waiting = (await market.post(f"{path_of(dispute)}/accept"))["answer"]
    assert (waiting["status"], "(key_" in waiting["answered_by"]) == ("WAITING", True)
    assert (await market.reload(dispute))["answer"]["status"] == "REFUSED"
    await market.post(f"{path_of(dispute)}/accept")
    accepted = await market.reload(dispute)
    assert (accepted["status"], accepted["answer"]["status"]) == ("LOST", "SENT")


async def test_an_answer_stored_by_an_earlier_release_opens_and_is_not_sent_again(market, tab, dispute):
    stored = '{"action": "contest", "summary": "Old", "evidence_ids": [], "sent_at": "2026-01-01T00:00:00Z"}'
    await market.sql("UPDATE disputes SET answer = $1::text::jsonb", stored)
    await market.wait(DAY + HOUR)
    assert (await market.reload(dispute))["answer"]["status"] == "SENT"
    assert "Our contest Sent" in (await tab.get(path_of(dispute))).text
    assert await market.calls("dispute") == []


async def test_adding_or_removing_a_file_keeps_the_text_and_the_ticks(market, tab, dispute):
    unticked, page = await add_file(tab, dispute), await tab.get(path_of(dispute))
    fields = {"summary": "Signed for", "listed": unticked}
    twice = await asyncio.gather(
        *(tab.post(f"{path_of(dispute)}/evidence", fields, form_page=page, file=PDF) for _ in range(2))
    )
    _, (added,) = await market.sql("SELECT id FROM dispute_evidence ORDER BY id")
    assert [(typed(each), ticked(each)) for each in twice] == [("Signed for", [added])] * 2

    fields = {"summary": "Signed", "listed": f"{unticked} {added}", f"cite.{added}": "on", "remove": unticked}
    page = await tab.post(f"{path_of(dispute)}/evidence/remove", fields)
    assert (typed(page), ticked(page), f"cite.{unticked}" in page.html) == ("Signed", [added], False)


async def test_a_file_that_is_chosen_and_not_added_goes_with_the_contest(market, tab, dispute):
    await tab.post(f"{path_of(dispute)}/contest", {"summary": "a\r\n" * 499 + "ab"}, file=PDF)
    answer = (await market.reload(dispute))["answer"]
    assert (answer["status"], len(answer["evidence_ids"]), len(answer["summary"])) == ("SENT", 1, 1000)


async def test_a_sent_file_stays_marked_and_cannot_be_removed_even_in_a_later_phase(market, tab, dispute):
    sent = await add_file(tab, dispute, ("sent.pdf", *PDF[1:]))
    await add_file(tab, dispute, ("kept.pdf", *PDF[1:]))
    await contest(tab, dispute, sent)
    assert (await move(market, dispute, "open", phase="pre_arbitration"))["answer"] is None

    page = await tab.post(f"{path_of(dispute)}/evidence/remove", {"remove": sent})
    assert (page.status, "has been sent" in page.text) == (409, True)
    assert re.findall(r"(\w+)\.pdf .*? (Sent|Not sent)", page.text) == [
        ("sent", "Sent"),
        ("kept", "Not sent"),
    ]


async def test_a_file_is_opened_only_as_a_download_and_only_when_signed_in(market, tab, dispute):
    upload = f"{path_of(dispute)}/evidence?kind=other&filename=%E0%A4%B0%22%3B.png"
    stored = await market.post(upload, data=b"<script>", headers={"Content-Type": "image/png"})
    (link,) = [each for each in (await tab.get(path_of(dispute))).links if stored["id"] in each]
    file = await tab.get(link)
    assert (file.html, file.headers["Content-Type"]) == ("<script>", "image/png")
    assert file.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%E0%A4%B0%22%3B.png"
    assert file.headers["X-Content-Type-Options"] == "nosniff"
    assert (await Tab(market).get(link)).url.startswith("/console/sign-in")
    assert (await tab.get("/evidence/evd_1")).status == 404
