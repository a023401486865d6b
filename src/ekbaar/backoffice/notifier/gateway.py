"""Sends one message through Apprise, which speaks to the SMS and WhatsApp gateways."""

import logging
import os
import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from ekbaar.backoffice.notifier.messages import Message
from ekbaar.core.errors import SetupError
from ekbaar.core.notifier_settings import NotifierSettings
from ekbaar.payments.languages import SOURCE_LANGUAGE, first_known

if TYPE_CHECKING:
    from apprise import NotifyBase

# Both write phone numbers and URLs into their logs.
LOUD_LOGGERS = [logging.getLogger(name) for name in ("apprise", "urllib3")]
for logger in LOUD_LOGGERS:
    logger.propagate = False
    logger.addHandler(logging.NullHandler())


def language_for(settings: NotifierSettings, wanted: str | None) -> str:
    """A language can be used only if its templates are registered."""
    language = first_known(wanted)
    return language if language in settings.templates or not settings.templates else SOURCE_LANGUAGE


def send(settings: NotifierSettings, message: Message, shop: str, language: str, phone: str) -> bool:
    """Whether the gateway took it. This blocks, for some seconds if the gateway hangs."""
    return service_for(settings, message, language, phone).notify(body=message.text(shop, language))


def service_for(settings: NotifierSettings, message: Message, language: str, phone: str) -> "NotifyBase":
    from apprise import Apprise

    template = settings.templates.get(language, {}).get(message.kind, "")
    phone = phone if phone.startswith("+") else f"+91{phone}"
    values = {**message.variables, "phone": phone, "language": language, "template": template}
    url = settings.url.get_secret_value()
    if not message.reference:  # A template takes no more variables than it has.
        url = re.sub(r"[^?&]*=\{reference\}&?", "", url).rstrip("?&")
    url = re.sub(
        rf"\{{({'|'.join(values)})\}}",
        lambda found: quote(values[found[1]], safe=""),
        url,
    )
    # As for every other call, no proxy in the environment is used. Apprise has no setting for that.
    os.environ["no_proxy"] = "*"
    if (service := Apprise.instantiate(url)) is None:
        raise SetupError("Apprise does not accept the setting notifier.url.")
    service.redirects = False
    return service
