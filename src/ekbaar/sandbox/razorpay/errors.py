"""Razorpay's error replies."""

from ekbaar.core.money import MIN_TRANSFER_PAISE
from ekbaar.sandbox.wire import BadField, Json, MissingField, Rejected, Reply, UnknownField, json_reply


def invalid(description: str, field: str | None = None, metadata: Json | None = None) -> Rejected:
    return Rejected(_business_error(description, "input_validation_failed", field, metadata))


def refused(description: str, status: int = 400) -> Rejected:
    return Rejected(_plain_error(status, description))


def require_a_rupee(amount_paise: int) -> None:
    if amount_paise < MIN_TRANSFER_PAISE:
        raise invalid("The amount must be at least INR 1.00", "amount")


def no_such_url() -> Rejected:
    return refused("The requested URL was not found on the server.")


def for_field(bad: BadField) -> Reply:
    if isinstance(bad, UnknownField):
        return _business_error(f"{bad.field} is/are not required and should not be sent", "extra_field_sent")
    if isinstance(bad, MissingField):
        return invalid(f"The {bad.field} field is required.", bad.field).reply
    return invalid(f"The {bad.field} field is invalid: {bad.problem}.", bad.field).reply


def for_status(status: int) -> Reply:
    match status:
        case 400:
            return invalid("The request could not be accepted.").reply
        case 401:
            return _plain_error(401, "Authentication failed")
        case 429:
            return _plain_error(429, "Too many requests")  # no Retry-After is documented, so none is sent
        case _:
            return _plain_error(status, "The server encountered an error.", "SERVER_ERROR")


def _business_error(
    description: str, reason: str, field: str | None = None, metadata: Json | None = None
) -> Reply:
    error: Json = {
        "code": "BAD_REQUEST_ERROR",
        "description": description,
        "source": "business",
        "step": "payment_initiation",
        "reason": reason,
        "metadata": metadata or {},
    }
    if field is not None:
        error["field"] = field
    return json_reply({"error": error}, 400)


def _plain_error(status: int, description: str, code: str = "BAD_REQUEST_ERROR") -> Reply:
    unknowns = {"source": "NA", "step": "NA", "reason": "NA"}
    return json_reply(
        {"error": {"code": code, "description": description, **unknowns, "metadata": {}}}, status
    )
