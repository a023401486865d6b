"""What a dev stack keeps in its data folder, and the settings that it gives every command run there."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from pydantic import SecretStr

from ekbaar.core.company import Company, CompanyAddress
from ekbaar.core.gst import STATES, check_character
from ekbaar.core.notifier_settings import NotifierSettings
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, GatewaySettings, PayoutSettings, Price, Settings
from ekbaar.devkit.stack.clock import DevClock
from ekbaar.providers.rate_limits import LIMIT_NAMES

T = TypeVar("T")

HOST = "127.0.0.1"
_KARNATAKA = "29"
_SANDBOX_PRICE = Price(bps=200)

# The sandbox has no limits, and a dev stack should not be slowed by a live account's.
_NO_LIMITS = dict.fromkeys(LIMIT_NAMES, 6_000_000)


class SandboxAccount(Struct, frozen=True):
    key_id: str
    key_secret: str
    webhook_secret: str


class DevLogin(Struct, frozen=True, kw_only=True):
    name: str
    role: str
    password: str
    totp_secret: str
    link_token: str  # /console/dev/{link_token} signs in with neither of those


class DevState(Struct, frozen=True, kw_only=True):
    """What must be the same after a restart."""

    encryption_key: str
    accounts: dict[str, SandboxAccount]
    payout_accounts: dict[str, dict[str, Any]]
    bank_accounts: dict[str, str]
    api_key: str = ""
    logins: tuple[DevLogin, ...] = ()
    api_port: int = 0
    sandbox_port: int = 0


class Addresses(Struct, frozen=True, kw_only=True):
    """The contents of dev.json, which is there only while the stack is ready."""

    api_url: str
    api_key: str
    sandbox_url: str
    database_url: str
    logins: tuple[DevLogin, ...] = ()  # for the console


class DevFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.addresses_file = path / "dev.json"
        self.sandbox_file = path / "sandbox.jsonl"
        self.lock_file = path / "dev.lock"
        self._state_file = path / "dev-state.json"  # `find_installation` looks for this name

    def read_state(self) -> DevState | None:
        return _read(self._state_file, DevState)

    def write_state(self, state: DevState) -> None:
        _write_private(self._state_file, state)

    def read_addresses(self) -> Addresses | None:
        return _read(self.addresses_file, Addresses)

    def write_addresses(self, addresses: Addresses) -> None:
        _write_private(self.addresses_file, addresses)

    def clock(self) -> DevClock:
        return DevClock(self.path / "clock")

    def runtime(self) -> Runtime:
        return Runtime(self.clock())


def dev_settings(settings: Settings, state: DevState) -> Settings:
    """The user's own rules and routes, but never their aggregators' keys or hosts."""
    providers = {
        name: GatewaySettings(
            key_id=account.key_id,
            key_secret=SecretStr(account.key_secret),
            webhook_secrets=[SecretStr(account.webhook_secret)],
            base_url=f"http://{HOST}:{state.sandbox_port}/{name}",
            checkout_script_url=f"http://{HOST}:{state.sandbox_port}/{name}/checkout.js",
            calls_per_minute=_NO_LIMITS,
            fees={"default": _SANDBOX_PRICE},
        )
        for name, account in state.accounts.items()
    }
    payout_providers = {
        name: PayoutSettings(**account, base_url=providers[name].base_url, calls_per_minute=_NO_LIMITS)
        for name, account in state.payout_accounts.items()
    }
    # A bank file has no keys or host. It keeps its place, and pays from the account that the sandbox's bank has.
    by_file = (
        {BANK_FILE: file.model_copy(update={"bank_account": "main"})} if (file := settings.bank_file) else {}
    )
    is_first = list(settings.payout_providers)[:1] == [BANK_FILE]
    company = settings.company or sample_company(settings.home_state or _KARNATAKA)
    return settings.model_copy(
        update={
            "replica_url": None,
            "notifier": settings.notifier and sandbox_notifier(state.sandbox_port),
            "providers": providers,
            "payout_providers": by_file | payout_providers if is_first else payout_providers | by_file,
            "bank_accounts": settings.bank_accounts
            | {name: SecretStr(number) for name, number in state.bank_accounts.items()},
            "home_state": company.state,
            "company": company,
            "encryption_keys": [SecretStr(state.encryption_key)],
            "public_url": f"http://{HOST}:{state.api_port}",
        }
    )


def with_notifier(settings: Settings) -> Settings:
    """`dev_settings` then points it at the sandbox."""
    return settings.model_copy(update={"notifier": sandbox_notifier(0)})


def sandbox_notifier(sandbox_port: int) -> NotifierSettings:
    return NotifierSettings(url=SecretStr(f"json://{HOST}:{sandbox_port}/sms?:to={{phone}}"))


def sample_company(home_state: str) -> Company:
    """Invented, and registered for TCS in every state."""

    def gstin(state: str, fourteenth: str) -> str:
        first_fourteen = f"{state}ZZZCE0001Z1{fourteenth}"
        return first_fourteen + check_character(first_fourteen)

    pin = f"{STATES[home_state].pin_prefixes[0]}0001"
    return Company(
        legal_name="Sample Marketplace Private Limited",
        gstin=gstin(home_state, "Z"),
        address=CompanyAddress(street="1 Sample Road", city="Sample City", pin=pin),
        tcs_gstins=tuple(gstin(state, "C") for state in STATES),
        invoices_from="2000-01",
    )


def _read(file: Path, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write_private(file: Path, content: Struct) -> None:
    """Atomically, since another process may be polling for the file."""
    draft = file.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as opened:
        opened.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        opened.flush()
        os.fsync(opened)
    draft.replace(file)
