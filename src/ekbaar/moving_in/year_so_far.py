"""A seller's TDS before moving in, as postings from which a true-up can carry on."""

from msgspec.structs import replace

from ekbaar.core.clock import start_of_financial_year
from ekbaar.files.errors import BadFile
from ekbaar.moving_in.sheet import SellerRow
from ekbaar.sellers.records import Seller
from ekbaar.tax.levies import Levier, TaxProfile
from ekbaar.tax.postings import Head, TaxPosting


def opening_postings(row: SellerRow, seller: Seller, levier: Levier, cause_id: str) -> list[TaxPosting]:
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
    taken = TaxPosting(
        id=f"opening:{seller.id}:taken",
        kind="opening",
        cause_id=cause_id,
        day=levier.day,
        seller_id=seller.id,
        pan_key=seller.pan_key,
        seller_state=seller.state,
        gstin_suffix=seller.gstin_suffix,
        head=Head.TDS,
        base_paise=row.sales_paise,
        rate_bps=None,
        rule="before moving in",
        paise=row.tds_paise,
        due_paise=row.tds_paise,
    )
    waived_paise = levy.later_paise - row.tds_paise
    if waived_paise <= 0:
        return [taken]
    waived = replace(
        taken,
        id=f"opening:{seller.id}:waived",
        base_paise=0,
        paise=0,
        due_paise=waived_paise,
        is_waivable=True,
    )
    return [taken, waived]
