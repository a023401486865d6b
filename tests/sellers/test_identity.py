import json

import pytest

from ekbaar.core.errors import Invalid
from ekbaar.sellers.names import compare
from ekbaar.sellers.records import SellerRequest, parse_identity
from tests.market import SELLERS


def identity(**details):
    return parse_identity(SellerRequest(name="A seller", commission_bps=0, **details))


@pytest.mark.parametrize(
    ("details", "read"),
    [
        ({"gstin": "29zzzcz9999z1zf "}, ("ZZZCZ9999Z", "29", "company", "regular")),
        ({"gstin": "38ZZZPZ9999Z1ZP", "pan": "ZZZPZ9999Z"}, ("ZZZPZ9999Z", "38", "individual", "regular")),
        ({"pan": "zzzhz 9999 z", "state": "27"}, ("ZZZHZ9999Z", "27", "huf", "unregistered")),
        ({"pan": "ZZZFZ9999Z"}, ("ZZZFZ9999Z", None, "firm", "unregistered")),
        ({"pan": "ZZZTZ9999Z", "taxpayer": "company"}, ("ZZZTZ9999Z", None, "company", "unregistered")),
        ({}, (None, None, None, "unregistered")),
    ],
)
def test_state_and_kind_of_taxpayer_are_read_from_the_pan_and_gstin(details, read):
    found = identity(**details)
    assert (found.pan, found.state, found.taxpayer, found.registration) == read


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"pan": "ZZZCZ9999"}, "pan: is not a PAN"),
        ({"pan": "ZZZXZ9999Z"}, "pan: is not a PAN"),
        ({"pan": "ZZZCZ0000Z"}, "pan: is not a PAN"),
        ({"pan": "ZZZCZ९९९९Z"}, "pan: is not a PAN"),
        ({"gstin": "29ZZZCZ9999Z1ZG"}, "gstin: fails its check character"),
        ({"gstin": "29ZZZCZ9989Z1ZF"}, "gstin: fails its check character"),
        ({"gstin": "29ZZZCZ9999Z1CQ"}, "gstin: is not a seller's GSTIN"),
        ({"gstin": "45ZZZCZ9999Z1ZF"}, "gstin: is not a seller's GSTIN"),
        ({"gstin": "29ZZZCZ9999Z1ZF", "pan": "ZZZPZ9999Z"}, "gstin: holds a different PAN"),
        ({"gstin": "29ZZZCZ9999Z1ZF", "state": "27"}, "state: is 29 by the GSTIN"),
        ({"registration": "composition"}, "registration: "),
    ],
)
def test_a_mistyped_or_contradictory_identifier_is_refused_without_being_repeated(details, message):
    with pytest.raises(Invalid, match=message) as error:
        identity(**details)
    assert "ZZZ" not in str(error.value)


@pytest.mark.parametrize(
    ("ours", "at_bank", "expected"),
    [
        ("Mysuru Silks Pvt. Ltd.", "M/S MYSURU SILKS PRIVATE LIMITED", "same"),
        ("Mysuru Silks (P) Ltd", "MYSURUSILKS", "same"),
        ("Ramesh Kumar Sharma", "MR SHARMA RAMESH KUMAR", "same"),
        ("Ramesh Kumar Sharma", "R. K. SHARMA", "same"),
        ("D'Souza & Brothers", "DSOUZA AND BROS", "same"),
        ("Kanchipuram Handloom Weavers Society", "KANCHIPURAM HANDLOOM WEAV", "same"),
        ("Kanchipuram Handloom Weavers Society", "KANCHIPURAM HANDLOOM", "doubtful"),
        ("Mysuru Silks Pvt Ltd", "MYSURU SILKS LLP", "doubtful"),
        ("Raj Kumar Pvt Ltd", "R KUMAR", "doubtful"),
        ("Ramesh Kumar", "RAJESH KUMAR", "doubtful"),
        ("Ramesh Kumar Sharma", "RAMESH SHARMA", "doubtful"),
        ("Ramesh Kumar", "R K", "different"),
        ("रमेश कुमार", "RAMESH KUMAR", "doubtful"),
        ("Ramesh Kumar", "...", "doubtful"),
        ("Mysuru Silks Pvt Ltd", "ACME TOOLS PVT LTD", "different"),
    ],
)
def test_only_differences_of_form_are_ignored_in_a_name(ours, at_bank, expected):
    assert compare(ours, at_bank) == expected


async def test_a_pan_or_account_number_is_never_stored_shown_or_logged_in_full(market, logs):
    number = "00123456789012"
    account = await market.add_bank_account("silks", number)
    await market.add_bank_account("silks")
    seller = await market.get("/sellers/silks")
    assert (seller["pan"], seller["gstin"]) == ("XXXXXX999Z", "29XXXXXX999Z1ZF")
    assert account["account_number"] == "XXXXXX9012"

    shown = [await market.get(path) for path in ("/sellers", "/events", "/trail")]
    tables = await market.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    stored = await market.sql(" UNION ALL ".join(f"SELECT t::text FROM {name} t" for (name,) in tables))
    everywhere = json.dumps([shown, [row[0] for row in stored], logs], default=str)
    assert number not in everywhere
    assert SELLERS["silks"]["pan"] not in everywhere
