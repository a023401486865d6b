"""Writing a portal's JSON a piece at a time, since a return can have lakhs of rows."""

from datetime import date

from ekbaar.core.company import Company
from ekbaar.core.errors import Conflict
from ekbaar.core.money import RUPEES_ENCODER
from ekbaar.core.settings import Settings


class CompanyDetailsMissing(Conflict):
    """A return needs the setting `company`, or a GSTIN for this state in `company.tcs_gstins`. Add it."""

    code = "company_details_missing"


def require_company(settings: Settings) -> Company:
    if settings.company is None:
        raise CompanyDetailsMissing("The setting `company` is missing, and a return needs its GSTINs.")
    return settings.company


def to_json(value: object) -> str:
    return RUPEES_ENCODER.encode(value).decode()


class ReturnJson:
    """Each method returns the next piece of the file, as a row. A table's rows must come together."""

    def __init__(self, gstin: str, month: date) -> None:
        # What must come before the next table: the start of the file, or the end of the last table.
        self._pending = to_json({"gstin": gstin, "fp": f"{month:%m%Y}"}).removesuffix("}")
        self._table: str | None = None

    def row(self, table: str, row: object) -> tuple[str]:
        start = ",\n" if table == self._table else f"{self._pending},\n{to_json(table)}:[\n"
        self._pending, self._table = "]", table
        return (start + to_json(row),)

    def end(self, **objects: object) -> tuple[str]:
        """The portal wants nothing that is empty, so those are left out."""
        rest = "".join(f",\n{to_json(name)}:{to_json(value)}" for name, value in objects.items() if value)
        return (f"{self._pending}{rest}}}\n",)
