"""A seller's TDS before moving in, as an assessment from which a true-up can carry on."""

from ekbaar.backoffice.opening_balances.sheet import SellerRow
from ekbaar.core.clock import start_of_financial_year
from ekbaar.infra.files.errors import BadFile
from ekbaar.sellers.records import Seller
from ekbaar.tax.calculator import DeductionCalculator, TaxProfile
from ekbaar.tax.deductions import Deduction, DeductionLine, Head

_RULE = "before moving in"


def opening_assessments(
    row: SellerRow, seller: Seller, levier: DeductionCalculator, cause_id: str
) -> list[Deduction]:
    """What the old books deducted stands. What they waived under the threshold falls due once it is passed."""
    if not row.sales_paise:
        return []
    if levier.day == start_of_financial_year(levier.day):
        raise BadFile("Sales this year: must be empty, since the year starts on that day.", row.row)
    profile = TaxProfile(
        pan_key=seller.pan_key,
        is_pan_operative=seller.is_pan_operative,
        has_threshold=seller.has_tds_threshold,
    )
    levy = levier.tds(profile, max(row.sales_paise - row.returns_paise, 0))
    levies = [
        DeductionLine(Head.TDS, row.sales_paise, None, _RULE, paise=row.tds_paise, due_paise=row.tds_paise)
    ]
    if levy.is_waivable and (waived_paise := levy.due_paise - row.tds_paise) > 0:
        levies.append(
            DeductionLine(Head.TDS, 0, None, _RULE, paise=0, due_paise=waived_paise, is_waivable=True)
        )
    return [
        Deduction(
            id=f"opening:{seller.id}",
            kind="opening",
            cause_id=cause_id,
            day=levier.day,
            seller_id=seller.id,
            pan_key=seller.pan_key,
            seller_state=seller.state,
            gstin_suffix=seller.gstin_suffix,
            levies=tuple(levies),
        )
    ]
