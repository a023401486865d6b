"""A seller's TDS for the year before the opening day, as a deduction from which a true-up can continue."""

from msgspec.structs import replace

from ekbaar.backoffice.opening_balances.sheet import SellerRow
from ekbaar.core.clock import start_of_financial_year
from ekbaar.infra.files.errors import BadFile
from ekbaar.sellers.records import Seller
from ekbaar.tax.calculator import DeductionCalculator, TaxProfile
from ekbaar.tax.deductions import Deduction

_RULE = "before moving in"


def opening_deductions(
    row: SellerRow, seller: Seller, calculator: DeductionCalculator, cause_id: str
) -> list[Deduction]:
    """What the old books deducted stands. What they waived under the threshold falls due once it is passed."""
    if not row.sales_paise:
        return []
    if calculator.day == start_of_financial_year(calculator.day):
        raise BadFile("Sales this year: must be empty, since the year starts on that day.", row.row)
    profile = TaxProfile(
        pan_key=seller.pan_key,
        is_pan_operative=seller.is_pan_operative,
        has_threshold=seller.has_tds_threshold,
    )
    taken = Deduction(
        kind="opening",
        cause_id=cause_id,
        number=1,
        day=calculator.day,
        seller_id=seller.id,
        pan_key=seller.pan_key,
        seller_state=seller.state,
        gstin_suffix=seller.gstin_suffix,
        tds_base_paise=row.sales_paise,
        tds_paise=row.tds_paise,
        tds_due_paise=row.tds_paise,
        rule=_RULE,
    )
    year = calculator.with_tds(taken, profile, max(row.sales_paise - row.returns_paise, 0))
    waived_paise = (year.tds_due_paise or 0) - row.tds_paise
    if year.is_waivable and waived_paise > 0:
        return [
            taken,
            replace(
                taken, number=2, tds_base_paise=0, tds_paise=0, tds_due_paise=waived_paise, is_waivable=True
            ),
        ]
    return [taken]
