import pytest

from ekbaar.core.errors import Invalid
from ekbaar.core.paging import parse_cursor


@pytest.mark.parametrize(
    "cursor", ["x", "-1", " 1", "²", "१", str(2**63), "0" * 11 + str(2**63), "0" * 5000], ids=lambda c: c[:32]
)
def test_a_cursor_that_is_not_a_number_within_the_bound_is_invalid(cursor):
    with pytest.raises(Invalid):
        parse_cursor(cursor)


def test_a_cursor_is_bounded_by_its_value_whatever_its_leading_zeros():
    assert [parse_cursor(each) for each in (None, "", "007", str(2**63 - 1))] == [None, None, 7, 2**63 - 1]
    assert parse_cursor(str(2**31 - 1), bits=31) == 2**31 - 1
    with pytest.raises(Invalid):
        parse_cursor(f"000{2**31}", bits=31)
