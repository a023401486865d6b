"""The installed gateways and payout providers, found by entry point under the names that the settings use.

A package is imported only when its name is asked for, so a broken one affects only those who use it.
"""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

import aiohttp
from pydantic import BaseModel, SecretStr, ValidationError

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import PayoutSettings, ProviderSettings
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.interface.payouts import PayoutConnector
from ekbaar.providers.interface.plugins import GatewayPlugin, PayoutPlugin
from ekbaar.providers.interface.settlements import SettlementSource
from ekbaar.providers.rate_limits import RateLimits, build_rate_limits
from ekbaar.providers.toolkit.transport import Limiter

Plugin = TypeVar("Plugin", GatewayPlugin, PayoutPlugin)

_HEADER_VALUE = re.compile(r"[!-~]+")
# A name goes into webhook URLs, ledger accounts and variables, where `__` separates nested settings.
_PROVIDER_NAME = re.compile(r"(?=.{1,30}\Z)[a-z][a-z0-9]*(_[a-z0-9]+)*")


@dataclass(frozen=True)
class Registry(Generic[Plugin]):
    group: str
    section: str  # of the settings
    kind: type[Plugin]
    interface: type

    def names(self) -> list[str]:
        return sorted({entry.name for entry in self._entries()})

    def load(self, name: str) -> Plugin:
        entries = [entry for entry in self._entries() if entry.name == name]
        setting = f"{self.section}.{name}"
        if not entries:
            raise SetupError(f"{setting}: {self._describe_installed()}")
        if len(entries) > 1:
            packages = " and ".join(sorted(map(_package_of, entries)))
            raise SetupError(f"{setting} is claimed by {packages}. Uninstall all but one.")
        (entry,) = entries

        def refusal(problem: str) -> SetupError:
            return SetupError(f"{setting} comes from {_package_of(entry)}, whose {entry.value} {problem}")

        try:
            plugin = entry.load()
        except Exception as error:
            raise refusal(f"cannot be loaded: {type(error).__name__}: {error}") from error
        if not isinstance(plugin, self.kind):
            raise refusal(f"is not a {self.kind.__name__}.")
        if problem := self._find_problem(plugin, name):
            raise refusal(f"{problem}.")
        return plugin

    def load_for(self, name: str, settings: ProviderSettings) -> Plugin:
        """Also checks the keys and options that it will be given."""
        plugin, section = self.load(name), f"{self.section}.{name}"
        _check_keys(section, settings)
        _check_options(section, plugin.options, settings)
        return plugin

    def rate_limits(self, name: str, configured: Mapping[str, int]) -> RateLimits:
        """The connector's published limits, overridden by the configured ones."""
        published = self.load(name).connector.calls_per_minute
        return build_rate_limits(f"{self.section}.{name}", published, configured)

    def _entries(self) -> tuple[EntryPoint, ...]:
        return _entry_points(self.group, tuple(sys.path))

    def _describe_installed(self) -> str:
        if names := self.names():
            return (
                f"there is no such aggregator. Use {' or '.join(names)}, or install its connector's package."
            )
        return "no connector is installed, not even Ekbaar's own. Install Ekbaar again."

    def _find_problem(self, plugin: Plugin, name: str) -> str | None:
        if not _PROVIDER_NAME.fullmatch(name):
            return "needs a name of up to 30 small letters, digits and single underscores"
        wanted = [*_class_members(self.interface), "calls_per_minute"]
        missing = [member for member in wanted if not hasattr(plugin.connector, member)]
        if isinstance(plugin, GatewayPlugin):
            wanted = _class_members(SettlementSource)
            missing += [f"settlements.{each}" for each in wanted if not hasattr(plugin.settlements, each)]
        if missing:
            return f"has a connector without {', '.join(missing)}. It may be for another version of Ekbaar"
        if (own_name := getattr(plugin.connector, "name", None)) != name:
            return f"has a connector named {own_name}, which must be the entry point's name"
        return None


GATEWAYS = Registry("ekbaar.gateways", "providers", GatewayPlugin, GatewayConnector)
PAYOUT_PROVIDERS = Registry("ekbaar.payout_providers", "payout_providers", PayoutPlugin, PayoutConnector)


def build_gateway_connector(
    name: str, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter
) -> GatewayConnector:
    return GATEWAYS.load_for(name, settings).connector(settings, session, limiter)


def build_settlement_source(
    name: str, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter
) -> SettlementSource:
    return GATEWAYS.load(name).settlements(settings, session, limiter)


def build_payout_connector(
    name: str, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter
) -> PayoutConnector:
    plugin = PAYOUT_PROVIDERS.load_for(name, settings)
    for field in ("account_number", "verification_key_id", "verification_key_secret"):
        if (value := getattr(settings, field)) is not None:
            _check_header_value(f"payout_providers.{name}.{field}", value)
    return plugin.connector(settings, session, limiter)


@cache
def statement_names(name: str) -> frozenset[str]:
    """What a bank statement may call the provider."""
    names = {name}
    for registry in (GATEWAYS, PAYOUT_PROVIDERS):
        with suppress(SetupError):  # It may be only one of the two, or a bank file.
            names.update(registry.load(name).statement_names)
    return frozenset(names)


def _check_options(section: str, model: type[BaseModel] | None, settings: ProviderSettings) -> None:
    """The error quotes no value, since any may be a secret."""
    known = model.model_fields if model else {}
    if unknown := sorted(set(settings.options) - set(known)):
        takes = ", ".join(known) or "none"
        raise SetupError(
            f"{section}.options.{unknown[0]} is not an option of this connector. It takes {takes}."
        )
    try:
        if model:
            model.model_validate(settings.options)
    except ValidationError as error:
        problems = [
            f"{'.'.join([section, 'options', *map(str, each['loc'])])}: {each['msg']}"
            for each in error.errors()
        ]
        raise SetupError("Bad settings:\n  " + "\n  ".join(problems)) from None


@cache
def _entry_points(group: str, _search_path: tuple[str, ...]) -> tuple[EntryPoint, ...]:
    """Finding them opens a file in every installed package, so it is done once for each search path."""
    return tuple(entry_points(group=group))


def _package_of(entry: EntryPoint) -> str:
    """It parses the package's whole README, so it is only for an error."""
    return f"the package {entry.dist.name} {entry.dist.version}" if entry.dist else "an unnamed package"


def _class_members(interface: type) -> list[str]:
    """Its methods and class variables. What an instance sets for itself cannot be seen on a class."""
    variables = [name for name, hint in interface.__annotations__.items() if "ClassVar" in str(hint)]
    return [
        *variables,
        *(name for name, each in vars(interface).items() if callable(each) and name[0] != "_"),
    ]


def _check_keys(section: str, settings: ProviderSettings) -> None:
    _check_header_value(f"{section}.key_id", settings.key_id)
    _check_header_value(f"{section}.key_secret", settings.key_secret)
    # Anybody could sign with an empty secret.
    if not all(secret.get_secret_value() for secret in settings.webhook_secrets):
        raise SetupError(f"{section}.webhook_secrets holds an empty secret.")


def _check_header_value(setting: str, value: str | SecretStr) -> None:
    if not _HEADER_VALUE.fullmatch(value if isinstance(value, str) else value.get_secret_value()):
        raise SetupError(f"{setting} must be ASCII, not empty, with no space or newline.")
