"""How a call to an aggregator can go wrong, sorted by what we may conclude from it."""

from ekbaar.core.errors import ApiError


class ProviderError(Exception):
    """`reason` is a short code. `detail` is for people, and holds no secret or contact."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail


class Rejected(ProviderError):
    """The aggregator said no and did nothing. The same call would get the same answer: never retry it."""


class NotEnabled(Rejected):
    """The call needs a feature that the aggregator has not switched on for this account."""


class RetryableError(ProviderError):
    """The call had no effect, and may work later."""

    def __init__(self, reason: str, detail: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason, detail)
        self.retry_after_seconds = retry_after_seconds


class BadCredentials(RetryableError):
    """The aggregator does not accept our key, which only a person can mend."""


class OutcomeUnknown(ProviderError):
    """The call may or may not have had its effect: look before doing anything about it."""


class WebhookParseError(Exception):
    """A well-signed webhook that we do not understand. The message names its type or its fault."""


class BadSignature(ApiError):
    code = "bad_signature"

    def __init__(self, header: str) -> None:
        super().__init__(f"{header}: missing, or not the signature of this body.", field=header)
