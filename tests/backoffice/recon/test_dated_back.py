"""An entry may be dated before the opening balance of the file that brings it."""

from datetime import timedelta

import pytest

from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS


def mt940(finance, opens, closes, opening, *entries):
    """Days are how many ago. Each entry is its day and its rupees."""

    def day(ago):
        return f"{finance.today - timedelta(days=ago):%y%m%d}"

    fields = [":20:A", f":25:{SAMPLE_BANK_ACCOUNTS['main']}", f":60F:C{day(opens)}INR{opening},"]
    fields += [f":61:{day(ago)}C{rupees},NMSCNONREF\n:86:CASH" for ago, rupees in entries]
    return "\n".join([*fields, f":62F:C{day(closes)}INR{opening + sum(each for _, each in entries)},"])


@pytest.mark.parametrize(
    ("dated", "is_first", "lag"), [(4, False, 0), (4, True, 0), (8, False, 0), (4, False, 1)]
)
async def test_a_backdated_line_raises_no_gap_and_hides_none(open_finance, dated, is_first, lag):
    """`lag` is 1 at a bank that dates an opening balance by the day before."""
    finance, _ = await open_finance()

    async def findings():
        await finance.run()
        return [
            each
            for each in await finance.found()
            if each[0] not in ("bank_line_unknown", "statement_overdue")
        ]

    entries = [(dated, 7), (2, 30)] if is_first else [(2, 30), (dated, 7)]
    for file in (
        mt940(finance, 5, 4, 0, (5, 100), (4, 10)),
        mt940(finance, 3 + lag, 3, 110, (3, 20)),
        mt940(finance, 2 + lag, 2, 130, *entries),
        mt940(finance, 1 + lag, 1, 167, (1, 3)),
    ):
        imported = await finance.upload(file)
        assert (imported["added"], imported["notes"]) == (file.count(":61:"), [])
    assert await findings() == []
    await finance.upload(mt940(finance, 0, 0, 195, (0, 1), (3, 2)))
    assert await findings() == [("statement_gap", 25_00)]
