"""The errors that a caller can get, each with a stable code.

A domain defines each of its errors as a subclass of one of the kinds below. The API turns the kind into an
HTTP status, and the command line prints the message.
"""

from typing import ClassVar


class ApiError(Exception):
    """The request was not carried out. The message is for people, and `facts` are extra fields of the reply."""

    code: ClassVar[str]
    message: ClassVar[str]  # for an error that always says the same

    def __init__(self, message: str | None = None, **facts: object) -> None:
        super().__init__(self.message if message is None else message)
        self.facts = facts


class Invalid(ApiError):
    """The request is malformed, so repeating it cannot help. Correct what `field` names."""

    code = "invalid_field"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}", field=field)


class NotFound(ApiError):
    """There is no such object or path. A seller's key also gets this for another seller's objects."""

    code = "not_found"

    def __init__(self, kind: str, object_id: str) -> None:
        super().__init__(f"There is no {kind} {object_id}.")


class Conflict(ApiError):
    """The request does not fit the current state of its object."""


class Unavailable(ApiError):
    """A temporary failure: the same request may work shortly."""

    retry_after_seconds: float = 2


class Overloaded(Unavailable):
    code = "overloaded"
    message = "Ekbaar has more than it can do. Nothing was started. Send the same request again shortly."


class TooManyRequests(ApiError):
    """The caller must wait, and may then send the same request."""

    def __init__(self, message: str, wait_seconds: float, **facts: object) -> None:
        super().__init__(message, **facts)
        self.retry_after_seconds = wait_seconds


class SetupError(Exception):
    """The installation is misconfigured. The message says what to change."""
