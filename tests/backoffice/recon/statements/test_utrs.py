import pytest

from ekbaar.backoffice.recon.statements.read import is_same_account
from ekbaar.backoffice.recon.statements.utrs import find_utr, find_utr_candidates


@pytest.mark.parametrize(
    ("narration", "reference", "utr"),
    [
        ("NEFT-SBIN326337000001-A", None, "SBIN326337000001"),
        ("neft/in42600000000001/a", None, "IN42600000000001"),
        ("NEFT HDFCN52026120300000001 A", None, "HDFCN52026120300000001"),
        ("NEFT-1568176960vxp0rj-RAZORPAY", None, "1568176960VXP0RJ"),
        ("NEFT RETURN-CLOSED-DEMON26337000123", "CNRBN26338000999", "DEMON26337000123"),
        ("NEFT CR-RAZORPAY-AXISCN00000", "AXISCN0000012345", "AXISCN0000012345"),
        ("UPI-ASHA-919876543210@ybl-YESB0000001-633714000456-NOTE", None, "633714000456"),
        ("NEFT TO LOOMS CANARA 123456789012", "000500000103", None),
        ("NEFT TO UPIKA TRADERS 123456789012", None, None),
        ("NEFT CHGS-MIR2634800000001", "MIR2634800000001", None),
        ("UPI/ASHA/NOTE", "UPI-633714900104", None),
        ("GST 29ZZZCZ9999Z1ZF 1.23457E+11", None, None),
    ],
)
def test_the_utr_is_picked_out_from_the_other_numbers_on_a_line(narration, reference, utr):
    assert find_utr(narration, reference) == utr


def test_every_token_that_could_be_a_utr_is_a_candidate():
    text = (
        "NEFT CNRBN26338000999 return of demon26337000123/SentIMPS633714000456SPICES/PO7001/0000633714000457"
    )
    wanted = {"CNRBN26338000999", "DEMON26337000123", "633714000456", "633714000457"}
    assert wanted <= set(find_utr_candidates(text))
    assert find_utr_candidates("SAMPLE LOOMS PO7001 1.23457E+11") == []


@pytest.mark.parametrize(
    ("shown", "is_same"),
    [
        ("40000000001", True), ("_00000040000000001", True), ("XXXXXXX0001", True), ("4000 **** 001", True),
        ("xx0001", True), ("SBIN0099999/40000000001", True), ("XXXXXXX0002", False), ("5000XXX0001", False),
        ("0001", False), ("XXXXXXXXXX1", False), ("", False), ("4.00000E+10", False),
    ],
)  # fmt: skip
def test_a_masked_or_padded_number_is_ours_only_if_what_it_shows_agrees(shown, is_same):
    assert is_same_account(shown, "40000000001") is is_same
