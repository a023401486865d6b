import pytest

from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.read import read_statement


@pytest.fixture
def read(tmp_path):
    """Read a statement from its text, with any columns that a user has named."""

    def read(text, date_order=None, **columns):
        file = tmp_path / "statement"
        file.write_text(text, "utf-8")
        return read_statement(file, ColumnMapping(columns, date_order))

    return read
