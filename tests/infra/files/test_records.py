import pytest

from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.records import TableFormat, read_records


def read_ids(tmp_path, ids):
    path = tmp_path / "report.csv"
    path.write_text("Event Id,Amount\n" + "".join(f'"{each}",10.00\n' for each in ids))
    return [cells[0] for _, _, cells in read_records(path, TableFormat(("Event Id", "Amount")))]


@pytest.mark.parametrize(
    "ids",
    [
        ["5532638321121090000", "5869810821121090000"],
        ["5532638321121090000.00", "58,69,81,08,21,12,10,90,000"],
    ],
)
def test_long_ids_whose_ends_excel_has_zeroed_are_refused(tmp_path, ids):
    with pytest.raises(BadFile, match=r"Row 3: Excel has turned the last digits of each Event Id into zeros"):
        read_ids(tmp_path, ids)


@pytest.mark.parametrize(
    "ids",
    [
        ["5532638321121090000", "5532638321121090000"],
        ["5532638321121093179", "5869810821121090000", "5692742521121090000"],
        ["100000000000000", "200000000000000"],
    ],
)
def test_ids_that_happen_to_end_in_zeros_are_read(tmp_path, ids):
    assert read_ids(tmp_path, ids) == ids
