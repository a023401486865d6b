import pytest


@pytest.mark.parametrize(
    ("markup", "complaint"),
    [
        ("<script>throw new Error('broken')</script>", "broken"),
        (
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'"><p style="color: red">""",
            "Content Security Policy",
        ),
    ],
)
async def test_a_page_that_misbehaves_is_noticed(browser, markup, complaint):
    page = await browser.open()
    await page.set_content(markup)
    await page.title()  # a round trip, behind which no message is still on its way
    assert [complaint in error for error in browser.errors] == [True]
    browser.allow(complaint)
