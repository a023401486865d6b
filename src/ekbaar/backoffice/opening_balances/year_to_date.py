"""A seller's TDS for the year before the opening day, as a deduction from which a true-up can continue."""

from ekbaar.backoffice.opening_balances.sheet import SellerRow
from ekbaar.core.clock import start_of_financial_year
from ekbaar.infra.files.errors import BadFile
from ekbaar.sellers.records import Seller
from ekbaar.tax.calculator import DeductionCalculator, TaxProfile
from ekbaar.tax.deductions import Deduction, DeductionLine, Head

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
    year_tds = calculator.tds(profile, max(row.sales_paise - row.returns_paise, 0))
    lines = [
        DeductionLine(Head.TDS, row.sales_paise, None, _RULE, paise=row.tds_paise, due_paise=row.tds_paise)
    ]
    if year_tds.is_waivable and (waived_paise := year_tds.due_paise - row.tds_paise) > 0:
        lines.append(
            DeductionLine(Head.TDS, 0, None, _RULE, paise=0, due_paise=waived_paise, is_waivable=True)
        )
    return [
        Deduction(
            id=f"opening:{seller.id}",
            kind="opening",
            cause_id=cause_id,
            day=calculator.day,
            seller_id=seller.id,
            pan_key=seller.pan_key,
            seller_state=seller.state,
            gstin_suffix=seller.gstin_suffix,
            lines=tuple(lines),
        )
    ]
