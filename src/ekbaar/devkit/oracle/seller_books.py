"""A seller's months and years: its invoices, and the true-ups of GST, TCS and TDS that docs/tax.md describes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from functools import cached_property
from itertools import groupby
from math import ceil
from typing import NamedTuple

from ekbaar.devkit.oracle.observations import Fee, Observations, Seller
from ekbaar.devkit.oracle.sales import (
    TCS,
    TCS_BASE,
    TDS_BASE,
    TDS_DUE,
    Sale,
    by_place,
    day_of,
    financial_year,
    gst_on,
    rounded,
)

_TDS_THRESHOLD_PAISE = 5_00_000_00
_SMALLEST_ROW_PAISE = 50


class Document(NamedTuple):
    month: date
    credited_year: int | None  # None for an invoice. A credit note is for the charges of one financial year


@dataclass(frozen=True)
class SellerBooks:
    observed: Observations
    seller: Seller
    everything: Sequence[Sale]  # with its shares of the marketplace's fees

    @cached_property
    def sales(self) -> list[Sale]:
        return [each for each in self.everything if not each.item.is_fee]

    @cached_property
    def documents(self) -> dict[Document, Counter[str]]:
        """The taxable value of each service, which is positive on a credit note too."""
        documents = defaultdict[Document, Counter[str]](Counter)
        for sale in self.sales:
            for index, move in enumerate(sale.moves):
                document = Document(move.month, financial_year(sale.moves[0].day) if index else None)
                documents[document]["commission"] += abs(move.amounts["commission"])
        for fee in self._taxed_fees:
            charged_on = day_of(fee.charged_at)
            documents[Document(charged_on.replace(day=1), None)][fee.kind] += fee.amount_paise
            if fee.reversed_at:
                document = Document(day_of(fee.reversed_at).replace(day=1), financial_year(charged_on))
                documents[document][fee.kind] += fee.amount_paise
        return {document: +services for document, services in documents.items() if +services}

    @cached_property
    def fees(self) -> Counter[str]:
        """What its fees have put in each account."""
        booked = Counter[str]()
        for fee in (each for each in self.seller.fees if not each.reversed_at):
            booked[f"fee_income:{fee.kind}"] += fee.amount_paise
            booked.update(self.gst_on(fee.amount_paise) if fee in self._taxed_fees else {})
        return booked

    @cached_property
    def month_ends(self) -> dict[date, Counter[str]]:
        """What each month that has ended takes from it: GST on each document's total, and TCS on each place's net."""
        months, nets = defaultdict[date, Counter[str]](Counter), Counter[tuple[date, str]]()
        for sale in self.sales:
            for move in sale.moves:
                nets[move.month, sale.order.ship_to_state] += move.amounts[TCS_BASE]
                taxes = {
                    key: paise for key, paise in move.amounts.items() if key.startswith(("gst_", "tcs_"))
                }
                months[move.month].subtract(taxes)
        for fee in self._taxed_fees:
            months[day_of(fee.charged_at).replace(day=1)].subtract(self.gst_on(fee.amount_paise))
            if fee.reversed_at:
                months[day_of(fee.reversed_at).replace(day=1)].update(self.gst_on(fee.amount_paise))
        for (month, place), net_paise in nets.items():
            months[month].update(_row_tcs(net_paise, is_within_state=place == self.seller.state))
        for document, services in self.documents.items():
            book = (
                months[document.month].update
                if document.credited_year is None
                else months[document.month].subtract
            )
            book(self.gst_on(services.total()))
        return {month: taken for month, taken in months.items() if month < self._open_month}

    @cached_property
    def true_ups(self) -> Counter[str]:
        """Of GST and TCS, by account."""
        total = Counter[str]()
        for taken in self.month_ends.values():
            total.update(taken)
        return total

    @cached_property
    def tds_paise(self) -> dict[date, range]:
        """What each month deducts, with its true-ups.

        It is one amount, unless returns in the open month have given back TDS that its end may yet take again.
        """
        months = defaultdict[date, Counter[str]](Counter)
        for sale in self.everything:
            sold, *refunds = sale.moves
            months[sold.month].update(gross=sold.amounts[TDS_BASE], due=sold.amounts[TDS_DUE])
            for move in refunds:
                is_same_year = financial_year(move.day) == financial_year(sold.day)
                months[move.month].update(
                    due=move.amounts[TDS_DUE] * is_same_year, back=move.amounts["tds_payable"]
                )
        deducted = {}
        for _, its_months in groupby(sorted(months), financial_year):
            year, deposited_paise = Counter[str](), 0
            for month in its_months:
                year.update(months[month])
                is_waived = self.seller.is_individual and year["gross"] <= _TDS_THRESHOLD_PAISE
                unpaid_paise = (0 if is_waived else year["due"]) - deposited_paise
                paise = max(unpaid_paise, 0)  # A month that has ended is not given back, only set off.
                least_paise = max(unpaid_paise, months[month]["back"]) if month >= self._open_month else paise
                deducted[month], deposited_paise = range(least_paise, paise + 1), deposited_paise + paise
        return deducted

    @cached_property
    def late_tds_paise(self) -> range:
        """What true-ups take beyond what its sales did."""
        taken_paise = sum(sale.total()["tds_payable"] for sale in self.sales)
        least, most = (sum(each[end] for each in self.tds_paise.values()) - taken_paise for end in (0, -1))
        return range(least, most + 1)

    def gst_on(self, paise: int) -> Counter[str]:
        return gst_on(paise, self.seller, self.observed.home_state)

    @cached_property
    def _taxed_fees(self) -> list[Fee]:
        return [each for each in self.seller.fees if each.kind != "penalty"]

    @property
    def _open_month(self) -> date:
        return day_of(self.observed.at).replace(day=1)


def _row_tcs(net_paise: int, *, is_within_state: bool) -> Counter[str]:
    """A row of GSTR-8. Its CGST and SGST are each rounded up."""
    if net_paise < (_SMALLEST_ROW_PAISE if is_within_state else 1):
        return Counter()
    paise = max(rounded(net_paise * TCS), 1)
    return by_place(
        "tcs_payable", Fraction(2 * ceil(paise / 2) if is_within_state else paise), is_within_state
    )
