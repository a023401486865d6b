"""The settings that turn on messages to buyers."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

MessageKind = Literal[
    "paid", "failed", "refund_started", "refund_paid", "second_refund_started", "second_refund_paid"
]


class NotifierSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    url: SecretStr
    """The gateway's Apprise URL. It holds a secret, so in production give it as a variable.

    It must have `{phone}`. Ekbaar also fills in `{template}`, `{language}`, `{amount}`, `{order}` and
    `{reference}`.
    """
    templates: dict[str, dict[MessageKind, str]] = {}
    """The gateway's id for each message, by language. Leave it out for a gateway that needs none."""
    foreign_numbers: bool = False
    """Whether numbers outside India get messages. Set it only if your gateway reads them rightly. Apprise drops
    the + for some gateways, and Singapore's +65 9123 4567 then looks like an Indian mobile.
    """

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        url, kinds = self.url.get_secret_value(), get_args(MessageKind)
        if "{phone}" not in url:
            raise ValueError("url must have {phone} where the buyer's number goes")
        if ("{template}" in url) != bool(self.templates):
            raise ValueError("templates and a {template} in url go together")
        for language in {"en", *self.templates} if self.templates else ():
            if missing := [kind for kind in kinds if kind not in self.templates.get(language, {})]:
                raise ValueError(f"templates.{language} lacks {', '.join(missing)}")
        return self
