from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekbaar.core.money import (
    MAX_AMOUNT_PAISE,
    format_paise,
    paise_from_rupees,
    rupees_from_paise,
    share,
    split,
)


@pytest.mark.parametrize("rupees", ["159.20", "159.2", "159.200", Decimal("159.20")])
def test_rupees_are_read_exactly(rupees):
    assert paise_from_rupees(rupees) == 15920


@pytest.mark.parametrize("rupees", ["159.205", 159.2, "-1", "1e3", "", "१५९", Decimal("NaN")])
def test_what_is_not_whole_paise_is_refused(rupees):
    with pytest.raises(ValueError, match="not an amount"):
        paise_from_rupees(rupees)


@given(st.integers(0, MAX_AMOUNT_PAISE))
def test_paise_survive_a_round_trip_through_rupees(paise):
    assert paise_from_rupees(rupees_from_paise(paise)) == paise


@given(st.integers(0, MAX_AMOUNT_PAISE), st.lists(st.integers(1, MAX_AMOUNT_PAISE), min_size=1, max_size=30))
def test_any_split_sums_to_its_total_and_is_fair_to_the_paisa(paise, weights):
    shares = split(paise, weights)
    assert sum(shares) == paise
    for got, weight in zip(shares, weights, strict=True):
        assert abs(got * sum(weights) - paise * weight) < sum(weights)


def test_half_a_paisa_goes_up():
    assert [share(paise, 1, 2) for paise in (1, 3, 5)] == [1, 2, 3]


def test_amounts_are_grouped_in_lakhs():
    assert (format_paise(1_23_456_00), format_paise(-5)) == ("₹1,23,456.00", "-₹0.05")
