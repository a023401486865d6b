"""The errors that a connector raises, classified by what Ekbaar may conclude about the call's effect."""

from ekbaar.core.errors import ApiError


class ProviderError(Exception):
    """`reason` is a short code. `detail` is for people, and holds no secret or contact."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail


class Rejected(ProviderError):
    """The provider rejected the call, which had no effect. A repeat would get the same answer: never retry it."""


class NotEnabled(Rejected):
    """The call needs a feature that the provider has not enabled for this account."""


class RetryableError(ProviderError):
    """The call had no effect, and may work later."""

    def __init__(self, reason: str, detail: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason, detail)
        self.retry_after_seconds = retry_after_seconds


class BadCredentials(RetryableError):
    """The provider does not accept our key. An operator must fix it."""


class OutcomeUnknown(ProviderError):
    """The call may or may not have taken effect: check its status before acting."""


class WebhookParseError(Exception):
    """A correctly signed webhook that we cannot parse. The message names its type or the problem."""


class BadSignature(ApiError):
    """An aggregator's webhook has no signature, or a wrong one. Check the setting `webhook_secrets`."""

    code = "bad_signature"

    def __init__(self, header: str) -> None:
        super().__init__(f"{header}: missing, or not the signature of this body.", field=header)
