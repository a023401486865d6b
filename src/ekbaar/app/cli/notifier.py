"""Commands for setting up messages to buyers."""

import logging
import sys
from typing import Annotated, get_args

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.backoffice.notifier import gateway
from ekbaar.backoffice.notifier.messages import Message, dlt_template
from ekbaar.core.errors import SetupError
from ekbaar.core.notifier_settings import MessageKind
from ekbaar.payments.languages import TRANSLATIONS
from ekbaar.payments.requests import normalize_phone

app = typer.Typer()
notifier = typer.Typer(help="Set up the messages that buyers get by SMS or WhatsApp.", no_args_is_help=True)
app.add_typer(notifier, name="notifier")


@notifier.command()
def templates() -> None:
    """Each message in each language, as it must be registered for DLT."""
    shop = find_installation().settings.name_for_buyers
    for language in TRANSLATIONS:
        for kind in get_args(MessageKind):
            typer.echo(f"{language}.{kind}\n{dlt_template(kind, shop, language)}\n")


@notifier.command("test")
def send_samples(
    phone: Annotated[str, typer.Argument(help="Your own mobile number.")],
    language: Annotated[str, typer.Option(help="Such as hi.")] = "en",
) -> None:
    """Send a sample of each message, and show why the gateway refuses any."""
    settings = find_installation().settings
    if settings.notifier is None:
        raise SetupError("The setting `notifier` is missing, so buyers get no messages.")
    phone, language = normalize_phone(phone, "PHONE"), gateway.language_for(settings.notifier, language)
    for logger in gateway.LOUD_LOGGERS:
        logger.addHandler(logging.StreamHandler(sys.stderr))
    for kind in get_args(MessageKind):
        message = Message(kind, 1_00, "TEST-1", "123456789012" * kind.endswith("refund_paid"))
        if not gateway.send(settings.notifier, message, settings.name_for_buyers, language, phone):
            raise SetupError(f"The gateway did not take {language}.{kind}.")
        typer.echo(f"The gateway took {language}.{kind}.")
