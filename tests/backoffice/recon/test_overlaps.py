"""However downloads cut up a day, each real line is stored, and once."""

import random
from collections import Counter
from contextlib import suppress
from itertools import accumulate

import pytest

from ekbaar.backoffice.recon.importing.overlaps import FileLine, Undecidable, pair_part_of_day
from tests.backoffice.recon.test_bank import statement

MORNING = (0, 500, "NEFT/KOTAN27152000001/TEA"), (0, -500, "SWEEP OUT")


@pytest.mark.parametrize(
    "afternoon",
    [
        [(0, 500, "NEFT/KOTAN27152000002/TEA"), (0, -500, "SWEEP OUT")],
        [(0, 500, "CASH")],
        [(0, 200, "CASH"), (0, 300, "CASH"), (0, -500, "SWEEP OUT")],
    ],
)
@pytest.mark.parametrize("is_stored_by_the_first_release", [False, True])
async def test_a_second_sweep_to_zero_is_stored_and_a_true_overlap_adds_nothing(
    open_finance, afternoon, is_stored_by_the_first_release
):
    finance, market = await open_finance()
    await finance.upload(statement(finance, 0, *MORNING))
    if is_stored_by_the_first_release:
        await market.sql("UPDATE bank_lines SET place = NULL, reference = NULL")
    assert (await finance.upload(statement(finance, 0, *afternoon)))["added"] == len(afternoon)
    for opening, lines in (0, afternoon), (0, [*MORNING, *afternoon]), (500, [MORNING[1], afternoon[0]]):
        assert (await finance.upload(statement(finance, opening, *lines) + "\n"))["added"] == 0


async def test_a_sweep_that_comes_by_itself_is_stored_once(open_finance):
    finance, _ = await open_finance()
    await finance.upload(statement(finance, 0, *MORNING, (0, 500, "CASH")))
    evening = statement(finance, 500, MORNING[1])
    assert [(await finance.upload(each))["added"] for each in (evening, evening, evening + "\n")] == [1, 0, 0]


async def test_lines_that_nothing_tells_apart_are_never_paired_silently(open_finance):
    finance, _ = await open_finance()
    twice = (1, 70, "CASH"), (1, -70, "SWEEP OUT")
    await finance.upload(statement(finance, 0, *twice))
    again = await finance.upload(statement(finance, 0, *twice) + "\n")
    assert (again["added"], "whole day" in str(again["notes"])) == (0, True)
    reworded = statement(finance, 0, (1, 70, "BY COUNTER"), (1, -70, "TO DEPOSIT"))
    assert "nothing shows whether" in (await finance.refused(reworded))["detail"]
    assert (await finance.upload(statement(finance, 0, *twice, *twice)))["added"] == 2


SWEEP = (0, -500, "SWEEP OUT")
CASH = (0, 500, "CASH")
LAST_NIGHT = (1, 500, "CHEQUE")


@pytest.mark.parametrize(
    "files",
    [
        [(0, [LAST_NIGHT, SWEEP]), (0, MORNING)],
        [(0, [LAST_NIGHT, SWEEP]), (0, [CASH, SWEEP])],
        [(0, [CASH, SWEEP]), (0, [LAST_NIGHT, SWEEP])],
        [(0, [LAST_NIGHT]), (500, [(0, -500, "SWEEP TO 4411")]), (0, [CASH, (0, -500, "SWEEP TO 4411")])],
        [(500, [SWEEP]), (0, [CASH, SWEEP])],
        [(0, [(1, 500, "CASH"), (1, -500, "SWEEP OUT")]), (0, [(1, 500, "CASH"), (0, 7, "INTEREST")])],
        [(0, [(1, 500, "CASH"), (0, 7, "INTEREST")]), (0, [(1, 500, "CASH"), (1, -500, "SWEEP OUT")])],
    ],
)
async def test_no_overlap_is_assumed_that_makes_a_gap_where_following_on_makes_none(open_finance, files):
    finance, _ = await open_finance()
    for opening, lines in files:
        assert (await finance.upload(statement(finance, opening, *lines)))["added"] == len(lines)
    for opening, lines in files:
        assert (await finance.upload(statement(finance, opening, *lines)))["added"] == 0


async def test_an_overlap_that_closes_a_gap_is_taken_and_one_that_nothing_shows_is_refused(open_finance):
    finance, _ = await open_finance()
    await finance.upload(statement(finance, 40, (1, -40, "RENT")))
    await finance.upload(statement(finance, 500, SWEEP))
    assert (await finance.upload(statement(finance, 0, CASH, SWEEP)))["added"] == 1

    finance, _ = await open_finance()
    await finance.upload(statement(finance, 0, CASH, SWEEP))
    either = statement(finance, 0, (0, 20, "CHEQUE"), (0, -20, "SWEEP OUT"), CASH, SWEEP)
    assert "nothing shows whether" in (await finance.refused(either))["detail"]


async def test_other_digits_make_no_new_line_where_the_files_cannot_follow_on(open_finance):
    finance, market = await open_finance()
    rent = (0, -20, "LOCKER RENT")
    await finance.upload(statement(finance, 1000, (0, 500, "CASH DEP 05/06/28")))
    renumbered = statement(finance, 1000, (0, 500, "CASH DEP 11/22/33"), rent)
    assert "nothing shows whether" in (await finance.refused(renumbered))["detail"]
    assert (await finance.upload(statement(finance, 1000, (0, 500, "CASH DEP 28/06/05"), rent)))["added"] == 1
    assert len(await market.sql("SELECT FROM bank_lines")) == 2


def a_day(chance, with_balances, with_sweeps):
    """Few amounts. With sweeps, each line has a number of its own. Without, only its balance need be its own."""
    lines, balance = [], 0
    for number in range(chance.randint(2, 12)):
        paise = (
            -balance if with_sweeps and balance and chance.random() < 0.4 else chance.choice([100, 100, 200])
        )
        balance += paise
        utr = f"KOTAN{number:011}" if chance.random() < 0.5 else None
        words = f"TRANSFER {number:03}" if with_sweeps else "CASH"
        lines.append((number, paise, balance if with_balances else None, utr, words))
    return lines


@pytest.mark.parametrize(("with_balances", "with_sweeps"), [(True, True), (False, True), (True, False)])
def test_any_downloads_of_a_day_in_any_order_store_each_line_once(with_balances, with_sweeps):
    chance, refusals = random.Random(1), 0
    for _ in range(1500):
        day, stored, wanted = a_day(chance, with_balances, with_sweeps), [], set()
        for file_id in "abcd":
            start = chance.randrange(len(day))
            part = day[start : chance.randint(start + 1, len(day))]
            given = [
                FileLine(line[0], place, *line[1:], None, file_id, False) for place, line in enumerate(part)
            ]
            try:
                pairs = pair_part_of_day(stored, given, has_days_end=False).pairs if stored else []
            except Undecidable:
                refusals += 1
                continue
            stored += [line for line in given if line not in [theirs for _, theirs in pairs]]
            wanted |= {line.id for line in given}
            assert Counter(line.id for line in stored) == Counter(wanted), (day, stored, given)
    assert refusals < (120 if with_balances and with_sweeps else 60)


@pytest.mark.parametrize("with_balances", [True, False])
def test_a_later_download_may_list_the_day_in_any_order(with_balances):
    chance = random.Random(2)

    def seen(lines, file_id):
        balances = accumulate(line[1] for line in lines)
        return [
            FileLine(
                line[0], place, line[1], balance if with_balances else None, *line[3:], None, file_id, False
            )
            for place, (line, balance) in enumerate(zip(lines, balances, strict=True))
        ]

    for _ in range(1000):
        day = a_day(chance, True, True)
        stored = seen(day[: chance.randint(1, len(day))], "a")
        given = seen(chance.sample(day, len(day)), "b")
        with suppress(Undecidable):
            pairs = pair_part_of_day(stored, given, has_days_end=False).pairs
            assert len(pairs) == len(stored), (stored, given)
