"""App-specific UPI links, which are needed because iOS opens `upi://` in one app without offering a choice."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ekbaar.providers.interface.gateway import GatewayNextAction

_ANY_APP = "upi://pay?"


@dataclass(frozen=True, slots=True)
class UpiApp:
    title: str
    scheme: str
    path: str = "upi/pay"


UPI_APPS = {
    "gpay": UpiApp("Google Pay", "tez"),
    "phonepe": UpiApp("PhonePe", "phonepe", "pay"),
    "paytm": UpiApp("Paytm", "paytmmp"),
    "bhim": UpiApp("BHIM", "bhim"),
}


def app_links(next_action: GatewayNextAction) -> dict[str, str]:
    """By the app's title."""
    links = _derived_links(next_action.uri) | next_action.fields
    return {app.title: links[name] for name, app in UPI_APPS.items() if name in links}


def distinct_app_links(uri: str, given: Mapping[str, object]) -> dict[str, str]:
    """Of an aggregator's links for each app, those that open that app and could not be derived from `uri`."""
    derived = _derived_links(uri)
    return {
        name: link
        for name, app in UPI_APPS.items()
        if isinstance(link := given.get(name), str)
        and re.fullmatch(rf"({app.scheme}|{name}|https)://[ -~]{{1,2000}}", link)
        and link != derived.get(name)
    }


def _derived_links(uri: str) -> dict[str, str]:
    if not uri.startswith(_ANY_APP):
        return {}  # A test host's link to its simulator.
    query = uri.removeprefix(_ANY_APP)
    return {name: f"{app.scheme}://{app.path}?{query}" for name, app in UPI_APPS.items()}
