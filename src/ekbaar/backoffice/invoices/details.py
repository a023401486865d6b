"""A seller's legal name and address for a draft, and the drafts that wait for want of them."""

from datetime import date

from ekbaar.core.errors import Invalid
from ekbaar.core.fields import parse_month
from ekbaar.core.gst import STATES
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.sellers.records import InvoiceDetails, require_in_state

# What a spreadsheet calls one of a seller's registrations.
_CODE = "'R' || left(upper(md5(concat_ws(' ', nullif({0}, ''), nullif({1}, ''), nullif({2}, '')))), 7)"
_DRAFTS_CODE = _CODE.format("pan_key", "seller_state", "gstin_suffix")
# Its tax was booked while `home_state` was not the state that is given.
IS_OF_ANOTHER_STATE = "(is_inter_state <> coalesce(seller_state <> {}, false))"


def registration_of(row: str) -> str:
    """A FROM item, `registration`, for the seller, PAN, state and GSTIN that `row` names.

    Its details are the seller's present ones where those still apply, and otherwise the last that it had then.
    """
    is_same_pan = f"({row}.pan_key IS NULL OR {row}.pan_key = seller.pan_key)"
    is_same_state = f"({row}.seller_state IS NULL OR {row}.seller_state = seller.state)"
    return f"""LATERAL (
        SELECT seller.name, seller.state AS present_state,
               ({is_same_pan} AND {is_same_state}) IS NOT TRUE AS is_former,
               coalesce(CASE WHEN {is_same_pan} THEN seller.legal_name END, former.legal_name) AS legal_name,
               coalesce(CASE WHEN {is_same_state} THEN seller.address END, former.address) AS address,
               coalesce(CASE WHEN {is_same_state} THEN seller.enrolment_number END, former.enrolment_number)
                   AS enrolment_number
        FROM sellers AS seller LEFT JOIN former_registrations AS former
            ON (former.seller_id, former.pan_key, former.state, former.gstin_suffix) = (
                seller.id, coalesce({row}.pan_key, ''), coalesce({row}.seller_state, ''),
                coalesce({row}.gstin_suffix, '')
            )
        WHERE seller.id = {row}.seller_id OFFSET 0
    ) AS registration"""


_LACKS = "(legal_name IS NULL OR address IS NULL)"
# Sellers whose drafts of the months from $1 through $2 cannot be issued.
LACKING_DETAILS = f"""
    SELECT DISTINCT seller_id, CASE WHEN is_former THEN {_DRAFTS_CODE} END,
           coalesce(seller_state, present_state), name, legal_name, address
    FROM (
        SELECT id FROM sellers WHERE {_LACKS} UNION SELECT seller_id FROM former_registrations WHERE {_LACKS}
    ) AS suspects, LATERAL (
        SELECT DISTINCT seller_id, pan_key, seller_state, gstin_suffix FROM invoice_drafts
        WHERE seller_id = suspects.id AND month BETWEEN $1 AND $2
    ) AS draft, {registration_of("draft")}
    WHERE {_LACKS} AND (SELECT true FROM invoice_drafts WHERE month BETWEEN $1 AND $2 ORDER BY month LIMIT 1)
"""
# Whether any draft of those months is of a home state other than $3. It looks up each of the states $4 in an index.
_HAS_ANOTHER_STATE = f"""
    SELECT true FROM unnest($4::text[]) AS state, unnest('{{t, f}}'::bool[]) AS is_inter, LATERAL (
        SELECT * FROM invoice_drafts WHERE (coalesce(seller_state, ''), is_inter_state, month) >= (state, is_inter, $1)
        ORDER BY coalesce(seller_state, ''), is_inter_state, month LIMIT 1
    ) AS draft WHERE month BETWEEN $1 AND $2 AND {IS_OF_ANOTHER_STATE.format("$3")} LIMIT 1
"""
_NAMED = 5
# Of seller $1, by its code $2.
_FORMER_REGISTRATION = f"""
    SELECT pan_key, state, gstin_suffix FROM former_registrations
    WHERE seller_id = $1 AND {_CODE.format("pan_key", "state", "gstin_suffix")} = $2
"""
_DESCRIBE_FORMER = """
    UPDATE former_registrations SET legal_name = coalesce($5, legal_name), address = coalesce($6, address)
    WHERE (seller_id, pan_key, state, gstin_suffix) = ($1, $2, $3, $4)
"""


async def describe_former_registration(
    connection: Connection, seller_id: str, code: str, details: InvoiceDetails
) -> None:
    """The seller's present details stay as they are."""
    if not (found := await connection.fetch(_FORMER_REGISTRATION, seller_id, code.upper())):
        raise Invalid(
            "former_registration", f"is not one that the report missing-details gives for {seller_id}"
        )
    pan_key, state, suffix = found[0]
    if details.address and state:
        require_in_state(details.address, state)
    address = details.address and as_json(details.address)
    await connection.execute(_DESCRIBE_FORMER, seller_id, pan_key, state, suffix, details.legal_name, address)


def first_invoiced_month(settings: Settings) -> date:
    return parse_month(settings.company.invoices_from) if settings.company else date.min


async def describe_missing_details(connection: Connection, settings: Settings, month: date) -> list[str]:
    """What stops the invoices of this month, or of an earlier one, from being issued."""
    if settings.company is None:
        return ["The setting `company` is missing, and invoices need its legal name, GSTIN and address."]
    months, problems = (first_invoiced_month(settings), month), []
    if await connection.fetchval(_HAS_ANOTHER_STATE, *months, settings.company.state, ["", *STATES]):
        problems.append(
            "Some GST was booked under another `home_state`, and needs that state's `company` to be invoiced."
        )
    ((count, first),) = await connection.fetch(
        f"SELECT count(*), (array_agg(seller_id ORDER BY seller_id))[:{_NAMED}] "
        f"FROM (SELECT DISTINCT seller_id FROM ({LACKING_DETAILS}) AS lacking) AS sellers",
        *months,
    )
    if count:
        named = ", ".join(first) + f" and {count - len(first):,} more" * (count > len(first))
        problems.append(f"The legal name or address is missing for {named}: see the report missing-details.")
    return problems
