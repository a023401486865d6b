"""Settings come from `EKBAAR_*` variables first, then from `ekbaar.toml` (or the file in `EKBAAR_CONFIG`)."""

import os
import re
import tomllib
from datetime import time
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from ekbaar.core.clock import Weekday
from ekbaar.core.company import Company, TallySettings
from ekbaar.core.errors import SetupError
from ekbaar.core.fields import STATE_CODES
from ekbaar.core.methods import Method
from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.core.notifier_settings import NotifierSettings
from ekbaar.core.runtime import MAX_SHARDS
from ekbaar.core.working_days import DEFAULT_CALENDAR, BankCalendar

Url = Annotated[str, Field(pattern=r"^https?://[^\s?#]*[^\s?#/]$")]
Positive = Annotated[int, Field(gt=0)]
_HostAndPort = Annotated[str, Field(pattern=r"^([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}$")]

_BROWSER_SCHEMES = ("javascript", "vbscript", "data", "blob", "file")


def _check_app_scheme(scheme: str) -> str:
    if scheme in _BROWSER_SCHEMES:
        raise ValueError("is a browser's own scheme, and no app's")
    return scheme


_AppScheme = Annotated[str, Field(pattern=r"^[a-z][a-z0-9+.-]{0,60}$"), AfterValidator(_check_app_scheme)]

SERVICE_ROLE = "ekbaar_service"
BANK_FILE = "bank_file"  # the payout provider that has no API: finance uploads a file to the bank
NO_PENNY_DROPS = "none"  # in place of a provider: two people verify each account

_MIN_SECRET_LENGTH = 16
_SAMPLE_SECRET = re.compile(r"sample|example|sandbox|change.?me|demo.?secret|your.?(key|secret)|x{8}", re.I)
_THIS_MACHINE = re.compile(r"http://127\.0\.0\.1(:\d+)?(/.*)?")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ProviderSettings(_Section):
    key_id: str
    key_secret: SecretStr
    # Every secret that a webhook may be signed with: during a rotation, the old and the new.
    webhook_secrets: list[SecretStr] = []
    base_url: Url | None = None  # the aggregator's live host when absent
    checkout_script_url: Url | None = None  # in place of its own, if its page is opened by a script
    # Long enough for a slow bank, and short enough that a buyer will wait through it and a failover too.
    timeout_seconds: float = Field(default=5, gt=0, le=20)
    # By endpoint, or "all" for their sum. The connector has defaults.
    calls_per_minute: dict[str, Positive] = {}
    bank_account: str = "main"  # the one of `bank_accounts` that it settles into, or pays out from
    fee_gst_bps: int = Field(default=1800, ge=0, le=5000)  # what it adds to its fees
    # The connector's own settings, which its plugin checks. Any of them may be a secret.
    options: dict[str, object] = Field(default={}, repr=False)


class Price(_Section):
    """What the contract charges for a payment, without GST."""

    bps: int = Field(default=0, ge=0, le=5000)
    fixed_paise: int = Field(default=0, ge=0, le=1000_00)


class GatewaySettings(ProviderSettings):
    pull_settlements: bool = True  # if not, import its reports
    settlement_days: int = Field(default=2, ge=0, le=30)  # working days from a payment to its batch
    # The rate card, by the method that a settlement line shows. With none, fees are booked unchecked.
    fees: dict[Literal["default", "upi", "card", "netbanking", "wallet"], Price] = {}


class PayoutSettings(ProviderSettings):
    """An aggregator's payout product, which has keys of its own."""

    account_number: SecretStr | None = None  # of that account, if the aggregator wants it in each call
    # For penny drops, if the aggregator sells them as another product again.
    verification_key_id: str | None = None
    verification_key_secret: SecretStr | None = None
    max_imps_paise: Positive | None = None  # the aggregator's documented limit when absent
    # A penny drop's reply does not say what it cost. This is the contract's price, without GST.
    penny_drop_fee_paise: int = Field(default=0, ge=0)
    # RazorpayX's list of balances gives this, so it is needed only where that call is refused.
    account_type: Literal["current", "lite"] | None = None


class PennyDropSettings(_Section):
    """The provider that verifies sellers' accounts. Missing settings come from its entry in `payout_providers`."""

    provider: str  # or NO_PENNY_DROPS
    key_id: str | None = None
    key_secret: SecretStr | None = None
    account_number: SecretStr | None = None
    bank_account: str | None = None  # the one of `bank_accounts` that pays for them
    fee_paise: int | None = Field(default=None, ge=0)
    base_url: Url | None = None
    timeout_seconds: float | None = Field(default=None, gt=0, le=20)
    options: dict[str, object] | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.key_id is None) != (self.key_secret is None):
            raise ValueError("key_id and key_secret go together")
        if self.account_number and not self.bank_account:
            raise ValueError("account_number needs bank_account, which is its name in the ledger")
        return self


class BankFileSettings(_Section):
    """From `file_name` on, each setting replaces that part of the `layout`."""

    bank_account: str = "main"  # the one of `bank_accounts` that it pays from
    layout: str = "plain"
    client_code: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]{1,20}$", coerce_numbers_to_str=True)
    # What the statement calls one debit for a whole file, at a bank that does not name the file there.
    bulk_narration: str | None = Field(default=None, min_length=4, max_length=100)

    file_name: str | None = None
    separator: Literal[",", ";", "|", "^", "\t"] | None = None
    headings: list[str] | None = None
    columns: list[str] | None = None
    modes: dict[Literal["NEFT", "RTGS", "same_bank"], str] | None = None
    ifsc_prefix: str | None = Field(default=None, pattern=r"^[A-Z]{4}$")  # of the paying bank
    # A heading, or a column number from 1.
    response_columns: (
        dict[Literal["reference", "status", "utr", "amount", "account", "reason"], Positive | str] | None
    ) = None
    response_statuses: dict[str, Literal["paid", "rejected", "returned", "pending"]] | None = None


_BANK_FILE_SECTION = TypeAdapter(dict[str, BankFileSettings])
_PAYOUT_API_SECTION = TypeAdapter(dict[str, PayoutSettings])


class Route(_Section):
    provider: str
    priority: int = 1  # lowest first
    weight: Positive = 1  # shares the traffic among routes of the same priority


# `risk.tries` stores only a little more than this many for one buyer or device.
_Tries = Annotated[int, Field(ge=0, le=250)]
_Count = Annotated[int, Field(ge=0)]


class RiskSettings(_Section):
    """A limit of 0 is off."""

    key_calls_per_minute: _Count = 1_800_000  # about three times the sale peak
    applications: dict[str, _Count] = {}  # overrides that, for the keys of these applications
    buyer_tries_per_minute: _Tries = 30
    device_tries_per_minute: _Tries = 60

    buyer_orders_per_hour: _Tries = 60
    device_orders_per_hour: _Tries = 120
    buyers_per_device: _Tries = 20
    card_declines_per_hour: _Tries = 20
    new_account_hours: int = Field(default=24, ge=0, le=24 * 365)
    new_account_orders_per_hour: _Tries = 30
    new_account_max_paise: _Count = 0  # off, since people do sign up in order to buy a phone
    limit_guests: bool = False  # applies the buyer's rate and velocity limits to buyers with no account too

    engine: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    engine_deadline_seconds: float = Field(default=0.2, gt=0, le=5)
    engine_default: Literal["allow", "refuse"] = "allow"


class DefaultPayoutTerms(_Section):
    """For each that a seller's own terms leave out."""

    weekdays: tuple[Weekday, ...] = Field(default=tuple(Weekday), min_length=1)
    # A transfer costs from ₹2 to ₹12.
    minimum_paise: int = Field(default=50_00, ge=0, le=MAX_AMOUNT_PAISE)
    reserve_bps: int = Field(default=0, ge=0, le=10_000)
    reserve_days: int = Field(default=30, ge=0, le=365)


class KafkaSettings(_Section):
    brokers: list[_HostAndPort] = Field(min_length=1)
    topic: str = Field(default="ekbaar.events", pattern=r"^[A-Za-z0-9._-]{1,249}$")
    tls: bool = True
    ca_file: Path | None = None  # the system's authorities when absent
    # Our own certificate, for a broker that asks for one.
    certificate_file: Path | None = None
    key_file: Path | None = None
    sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    username: str | None = Field(default=None, coerce_numbers_to_str=True)  # no SASL when absent
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("certificate_file and key_file go together")
        if not self.tls and (self.password or self.ca_file or self.certificate_file):
            raise ValueError("a password or a certificate needs tls")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="EKBAAR_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    data_dir: Path = Path(".ekbaar")
    database_url: SecretStr | None = None  # the embedded cluster when absent
    replica_url: SecretStr | None = None  # for reports and the console's front page
    database_connections: int = Field(default=10, ge=2)
    shards: int = Field(default=1, ge=1, le=MAX_SHARDS)  # that a new database starts with
    service_role: str = SERVICE_ROLE  # to which `migrate` grants what the service needs
    allow_owner_role: bool = False  # lets the service run as a role that could alter the ledger
    # The first encrypts, and any of them decrypts.
    encryption_keys: list[SecretStr] = []
    public_url: Url | None = None  # where buyers' browsers reach this service
    shop_name: str = "Ekbaar"
    # The GST code of the state from which the marketplace invoices its commission and fees.
    home_state: str | None = Field(default=None, pattern=f"^({STATE_CODES})$", coerce_numbers_to_str=True)
    company: Company | None = None
    tally: TallySettings = TallySettings()
    bank_holidays: BankCalendar = DEFAULT_CALENDAR
    # The marketplace's own accounts: a name for the ledger, and the account's number.
    bank_accounts: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,30}$")], SecretStr] = {}
    escrow_account: str | None = None  # the one of them that holds sellers' money

    checkout_lifetime_seconds: Positive = 15 * 60
    late_decision_seconds: Positive = 30 * 60
    confirm_above_paise: int = Field(default=50_000_00, ge=0)
    chargebacks_borne_by: Literal["sellers", "marketplace"] = "sellers"
    # Your apps' own, to which a checkout's `return_url` may lead besides http and https.
    return_url_schemes: list[_AppScheme] = []
    return_window_days: int = Field(default=7, ge=0, le=365)
    payout_terms: DefaultPayoutTerms = DefaultPayoutTerms()
    debt_case_after_days: int = Field(default=14, gt=0, le=365)
    undelivered_after_days: int = Field(default=30, gt=0, le=365)
    payout_time: time = time(10)  # in IST
    reconcile_daily: bool = True
    recon_time: time = time(7)  # in IST
    audit_nightly: bool = True
    audit_time: time = time(3)  # in IST
    # In the eighth year, a night then reads about a month's trade.
    audit_recheck_days: int = Field(default=90, ge=2, le=366)
    account_change_hold_hours: int = Field(default=24, ge=0, le=24 * 30)
    approve_refunds_above_paise: int = Field(default=5_000_00, ge=0)
    unchecked_refunds_a_day_paise: int = Field(default=25_000_00, ge=0)  # for each operator, in any 24 hours

    risk: RiskSettings = RiskSettings()
    notifier: NotifierSettings | None = None  # buyers get no messages when absent
    kafka: KafkaSettings | None = None
    keep_events_days: int = Field(default=90, ge=1, le=36_500)

    providers: dict[str, GatewaySettings] = {}
    # A method with no routes of its own tries the providers in the order in which they are configured.
    routes: dict[Method, list[Route]] = {}
    # New payouts go through the first. Any other only finishes those that it has.
    payout_providers: dict[str, PayoutSettings | BankFileSettings] = {}
    penny_drops: PennyDropSettings | None = None  # the first of `payout_providers` that can, when absent

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls, _config_file())

    @property
    def name_for_buyers(self) -> str:
        """A buyer has never heard of Ekbaar."""
        if self.shop_name != "Ekbaar":
            return self.shop_name
        return self.company.legal_name if self.company else urlsplit(self.public_url or "").hostname or ""

    @model_validator(mode="after")
    def _check_escrow_account(self) -> Self:
        """If it were misspelt, the escrow limit would protect nothing."""
        if self.escrow_account not in (None, *self.bank_account_names):
            raise ValueError(f"escrow_account must be one of {', '.join(self.bank_account_names)}")
        return self

    @model_validator(mode="after")
    def _check_company_state(self) -> Self:
        if self.company and self.home_state not in (None, self.company.state):
            raise ValueError("company.gstin must be in home_state")
        return self

    @field_validator("payout_providers", mode="before")
    @classmethod
    def _parse_by_name(cls, given: object) -> object:
        """If pydantic tried both models, it would read a provider whose keys are missing as a bank file."""
        if not isinstance(given, dict):
            return given
        sections: dict[str, object] = {}
        for name, each in given.items():
            adapter = _BANK_FILE_SECTION if name == BANK_FILE else _PAYOUT_API_SECTION
            sections |= adapter.validate_python({name: each})
        return sections

    @property
    def payout_apis(self) -> dict[str, PayoutSettings]:
        """The payout providers that have an API, which is all but the bank file."""
        return {
            name: each for name, each in self.payout_providers.items() if isinstance(each, PayoutSettings)
        }

    @property
    def bank_file(self) -> BankFileSettings | None:
        found = self.payout_providers.get(BANK_FILE)
        return found if isinstance(found, BankFileSettings) else None

    @property
    def bank_account_names(self) -> list[str]:
        return list(dict.fromkeys(["main", *self.bank_accounts]))

    @property
    def paying_account(self) -> str:
        """The bank account from which new payouts are paid."""
        return next((each.bank_account for each in self.payout_providers.values()), "main")

    def require_real_secrets(self) -> None:
        """Refuse to take real money with a secret that is missing, or that anyone could read in the docs."""
        secrets = {"encryption_keys": self.encryption_keys}
        sections: dict[str, ProviderSettings] = {
            f"providers.{name}": each for name, each in self.providers.items()
        }
        sections |= {f"payout_providers.{name}": each for name, each in self.payout_apis.items()}
        if not self.is_sandbox_only:
            for section, provider in sections.items():
                secrets[f"{section}.key_secret"] = [provider.key_secret]
                if provider.webhook_secrets:
                    secrets[f"{section}.webhook_secrets"] = provider.webhook_secrets
            if self.penny_drops and self.penny_drops.key_secret:
                secrets["penny_drops.key_secret"] = [self.penny_drops.key_secret]
        problems = [f"{name} {fault}" for name, values in secrets.items() if (fault := _weakness(values))]
        if not self.providers:
            problems.append("providers is missing: give an aggregator's key_id and secrets")
        if self.public_url is None:
            problems.append("public_url is missing")
        if self.home_state is None:
            problems.append("home_state is missing: it decides between IGST and CGST with SGST")
        for section, provider in sections.items():
            if provider.bank_account not in self.bank_account_names:
                problems.append(f"{section}.bank_account is not among bank_accounts")
        if problems:
            raise SetupError("These settings are not fit for use outside dev:\n  " + "\n  ".join(problems))

    @property
    def is_sandbox_only(self) -> bool:
        """Every URL is on this machine and every key is a sample, so no real money can move."""
        providers = [*self.providers.values(), *self.payout_apis.values()]
        urls = [self.public_url, *(each.base_url for each in providers)]
        return all(_THIS_MACHINE.fullmatch(url or "") for url in urls) and all(
            _SAMPLE_SECRET.search(each.key_secret.get_secret_value()) for each in providers
        )


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Built by hand, because pydantic's own message quotes the value, which may be a secret.
        problems = []
        for each in error.errors():
            name, problem = ".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")
            problems.append(f"{name}: {problem}" if name else problem)
        raise SetupError("Bad settings:\n  " + "\n  ".join(problems)) from None
    except SettingsError as error:
        raise SetupError(f"Bad settings: {error}. Write a list or a table as JSON.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SetupError(f"{_config_file()} is not valid TOML: {error}") from None


def _config_file() -> Path:
    named = os.environ.get("EKBAAR_CONFIG")
    if named and not Path(named).is_file():
        raise SetupError(f"EKBAAR_CONFIG names {named}, which is not a file.")
    return Path(named or "ekbaar.toml")


def _weakness(secrets: list[SecretStr]) -> str | None:
    values = [secret.get_secret_value() for secret in secrets]
    if not values:
        return "is missing"
    if any(_SAMPLE_SECRET.search(value) for value in values):
        return "is a sample value"
    if any(len(value) < _MIN_SECRET_LENGTH for value in values):
        return f"is shorter than {_MIN_SECRET_LENGTH} characters"
    return None
