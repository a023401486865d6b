import pytest


@pytest.mark.parametrize(
    ("markup", "message"),
    [
        ("<script>throw new Error('broken')</script>", "broken"),
        (
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'"><p style="color: red">""",
            "Content Security Policy",
        ),
    ],
)
async def test_the_fixture_records_a_script_error_or_a_policy_violation(browser, markup, message):
    page = await browser.open()
    await page.set_content(markup)
    await page.title()  # a round trip, after which every console message has arrived
    assert [message in error for error in browser.errors] == [True]
    browser.allow(message)
