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
    """Razorpay's key id, or Cashfree's client id (its app id). Cashfree's gateway and Cashfree Payouts each
    have their own.
    """
    key_secret: SecretStr
    """The secret that goes with `key_id`. Cashfree also signs its webhooks with it."""
    webhook_secrets: list[SecretStr] = []
    """Every secret that a webhook may be signed with. During a rotation, give the old and the new.

    Razorpay requires the secret that you entered with the webhook, which is not the key secret. RazorpayX's
    webhook has its own. For Cashfree, list only older client secrets that may still sign webhooks.
    """
    base_url: Url | None = None
    """The provider's host alone, without `/v1` or `/pg`. Leave it out to use the live host.

    Cashfree's test host is `https://sandbox.cashfree.com`. Razorpay needs no other host, since its key picks
    test or live mode.
    """
    checkout_script_url: Url | None = None
    """The script that opens a gateway's own checkout page. Leave it out.

    Razorpay then uses Standard Checkout's script, or the sandbox's under another `base_url`. A dev stack points
    Cashfree's at the sandbox's stand-in for the JavaScript SDK.
    """
    timeout_seconds: float = Field(default=5, gt=0, le=20)
    """How long Ekbaar waits for the provider to answer a call. An upload of evidence gets 60 seconds.

    The default is long enough for a slow bank, and short enough that a buyer will wait through it and a
    failover too.
    """
    calls_per_minute: dict[str, Positive] = {}
    """The limits that the provider has granted you, by kind of call, or under `all` for their sum.

    By default, Razorpay has no limit and Cashfree has its published ones. A gateway's kinds of call are in
    docs/providers.md. A payout provider's are `payee`, `penny_drop`, `payout` and `payout_status`.
    """
    bank_account: str = "main"
    """The one of `bank_accounts` that the provider settles into, or pays out from."""
    fee_gst_bps: int = Field(default=1800, ge=0, le=5000)
    """The GST that the provider adds to its fees. Reconciliation allows no more than this."""
    options: dict[str, object] = Field(default={}, repr=False)
    """An installed connector's own settings, which its plugin checks. Any of them may be a secret. Razorpay and
    Cashfree have none.
    """


class Price(_Section):
    bps: int = Field(default=0, ge=0, le=5000)
    """The share of the payment that is charged."""
    fixed_paise: int = Field(default=0, ge=0, le=1000_00)
    """The amount that is charged for each payment, besides that share."""


class GatewaySettings(ProviderSettings):
    pull_settlements: bool = True
    """Whether Ekbaar fetches settlements from the aggregator's API. If not, import its reports yourself."""
    settlement_days: int = Field(default=2, ge=0, le=30)
    """How many working days the aggregator takes to put a payment in a settlement batch."""
    fees: dict[Literal["default", "upi", "card", "netbanking", "wallet"], Price] = {}
    """Your contract's rate card, without GST, against which reconciliation checks each fee.

    `METHOD` is the one that a settlement line shows: `upi`, `card`, `netbanking` or `wallet`, or `default` for
    the rest. A fee that has no price here is compared with the usual rate. See docs/reconciliation.md.
    """


class PayoutSettings(ProviderSettings):
    """An aggregator's payout product, which has keys of its own."""

    account_number: SecretStr | None = None
    """RazorpayX requires this: your current account's number, or your RazorpayX Lite customer identifier.
    Cashfree does not use it.
    """
    verification_key_id: str | None = None
    """Cashfree sells penny drops as another product, with keys of its own, and makes none without them.
    RazorpayX does not use this.
    """
    verification_key_secret: SecretStr | None = None
    """The secret that goes with `verification_key_id`."""
    max_imps_paise: Positive | None = None
    """The largest payout that goes by IMPS. If you leave it out, the provider's documented limit applies:
    ₹2,00,000 at RazorpayX, and ₹5,00,000 at Cashfree.
    """
    penny_drop_fee_paise: int = Field(default=0, ge=0)
    """Your contract's price for a penny drop, without GST. No reply says what a drop cost."""
    account_type: Literal["current", "lite"] | None = None
    """The type of a RazorpayX account. Cashfree does not use this.

    It is needed only if RazorpayX refuses `GET /v1/banking_balances`, or leaves the account out of its reply.
    Without it, such an account is taken for Lite.
    """


class PennyDropSettings(_Section):
    provider: str
    """`razorpay`, `cashfree` or an installed connector. With `none`, two people verify every account."""
    key_id: str | None = None
    """This is required if the provider is not under `payout_providers`. At Cashfree, give the verification key."""
    key_secret: SecretStr | None = None
    """The secret that goes with `key_id`."""
    account_number: SecretStr | None = None
    """The number of the account that pays for the drops. It needs `bank_account` too."""
    bank_account: str | None = None
    """That account's name in `bank_accounts`, and so in the ledger."""
    fee_paise: int | None = Field(default=None, ge=0)
    """Your contract's price for a drop, without GST."""
    base_url: Url | None = None
    """The provider's host, as under `payout_providers`."""
    timeout_seconds: float | None = Field(default=None, gt=0, le=20)
    """How long Ekbaar waits for the provider to answer. A drop at Cashfree waits 20 seconds by default."""
    options: dict[str, object] | None = Field(default=None, repr=False)
    """An installed connector's own settings."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.key_id is None) != (self.key_secret is None):
            raise ValueError("key_id and key_secret go together")
        if self.account_number and not self.bank_account:
            raise ValueError("account_number needs bank_account, which is its name in the ledger")
        return self


class BankFileSettings(_Section):
    """Pay sellers by a file that finance uploads to the bank. See docs/bank-files.md.

    From `file_name` on, each setting replaces that part of the `layout`.
    """

    bank_account: str = "main"
    """The one of `bank_accounts` that pays. The `icici` and `axis` layouts need its number."""
    layout: str = "plain"
    """The form of the file: `plain`, `hdfc`, `icici` or `axis`."""
    client_code: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]{1,20}$", coerce_numbers_to_str=True)
    """The bank's code for you. The `hdfc` and `axis` layouts need it."""
    bulk_narration: str | None = Field(default=None, min_length=4, max_length=100)
    """The words by which the statement marks one debit for a whole file, at a bank that does not name the file
    there.
    """

    file_name: str | None = None
    """The file's name, which needs `{serial}` or `{file_reference}`. A name that ends in `.xlsx` makes a
    workbook.
    """
    separator: Literal[",", ";", "|", "^", "\t"] | None = None
    """The character between columns."""
    headings: list[str] | None = None
    """One heading for each column. If you give `columns` alone, the file has no headings."""
    columns: list[str] | None = None
    """What each column holds, as text and values. `{reference}`, `{account}`, `{ifsc}` and `{amount}` each need
    a column to themselves.
    """
    modes: dict[Literal["NEFT", "RTGS", "same_bank"], str] | None = None
    """What `{mode}` is written as, for each of `NEFT`, `RTGS` and `same_bank`."""
    ifsc_prefix: str | None = Field(default=None, pattern=r"^[A-Z]{4}$")
    """The first four letters of your bank's IFSC. A payee who shares them is `same_bank`."""
    response_columns: (
        dict[Literal["reference", "status", "utr", "amount", "account", "reason"], Positive | str] | None
    ) = None
    """Where the bank's response has each of `reference`, `status`, `utr`, `amount`, `account` and `reason`.
    Give the column's heading, or its number from 1 if the response has no headings.
    """
    response_statuses: dict[str, Literal["paid", "rejected", "returned", "pending"]] | None = None
    """More of the bank's words for a result, each as `paid`, `rejected`, `returned` or `pending`."""


_BANK_FILE_SECTION = TypeAdapter(dict[str, BankFileSettings])
_PAYOUT_API_SECTION = TypeAdapter(dict[str, PayoutSettings])


class Route(_Section):
    provider: str
    """The aggregator's name under `providers`."""
    priority: int = 1
    """The route with the lowest priority is tried first."""
    weight: Positive = 1
    """Routes of the same priority share buyers in proportion to their weights."""


# `risk.tries` stores only a little more than this many for one buyer or device.
_Tries = Annotated[int, Field(ge=0, le=250)]
_Count = Annotated[int, Field(ge=0)]


class RiskSettings(_Section):
    key_calls_per_minute: _Count = 1_800_000
    """How many calls one API key may make. The default is 30,000 a second, about three times the sale peak."""
    applications: dict[str, _Count] = {}
    """Another limit on calls a minute for each key of these applications, such as `{ reporting = 600 }`."""
    buyer_tries_per_minute: _Tries = 30
    """The rule `buyer_rate` answers an account's further tries with a 429."""
    device_tries_per_minute: _Tries = 60
    """The rule `device_rate` answers a device's further tries with a 429."""

    buyer_orders_per_hour: _Tries = 60
    """The rule `buyer_velocity` refuses an account's further orders."""
    device_orders_per_hour: _Tries = 120
    """The rule `device_velocity` refuses a device's further orders."""
    buyers_per_device: _Tries = 20
    """The rule `shared_device` refuses further buyers on one device in an hour. Raise it for kiosks."""
    card_declines_per_hour: _Tries = 20
    """The rule `card_testing` refuses cards from a buyer, guest or device that has had this many declined, and
    at least four for each order paid.
    """
    new_account_hours: int = Field(default=24, ge=0, le=24 * 365)
    """An account that is younger than this counts as new."""
    new_account_orders_per_hour: _Tries = 30
    """The rule `new_account` refuses a new account's further orders."""
    new_account_max_paise: _Count = 0
    """The rule `new_account` refuses a larger order from a new account. It is off by default, since people do
    sign up in order to buy a phone.
    """
    limit_guests: bool = False
    """Holds buyers with no account to `buyer_rate` and `buyer_velocity` too. Set it only if each of your guests
    has an id, phone or email of their own.
    """

    engine: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    """Your own async function that judges each payment, as `module:function`. Every Ekbaar process must be able
    to import it.
    """
    engine_deadline_seconds: float = Field(default=0.2, gt=0, le=5)
    """How long the engine has to answer."""
    engine_default: Literal["allow", "refuse"] = "allow"
    """What happens to a payment if the engine misses its deadline, raises an exception or returns no verdict."""


class DefaultPayoutTerms(_Section):
    weekdays: tuple[Weekday, ...] = Field(default=tuple(Weekday), min_length=1)
    """The days on which a run pays the seller. If a day's run never finishes, the next makes up for it."""
    minimum_paise: int = Field(default=50_00, ge=0, le=MAX_AMOUNT_PAISE)
    """A smaller balance waits, since a transfer costs from ₹2 to ₹12. After 23 days it goes on the seller's
    next day.
    """
    reserve_bps: int = Field(default=0, ge=0, le=10_000)
    """This share of what was released in the last `reserve_days` is not paid yet."""
    reserve_days: int = Field(default=30, ge=0, le=365)
    """How long the reserve is kept back."""


class KafkaSettings(_Section):
    brokers: list[_HostAndPort] = Field(min_length=1)
    """Each broker, as `host:port`. The relay connects to these and to the addresses that they advertise, and to
    nothing else.
    """
    topic: str = Field(default="ekbaar.events", pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """The topic that gets every event. It must exist already."""
    tls: bool = True
    """Whether to use TLS, which checks the broker's certificate and name. `false` is refused together with a
    password or a certificate.
    """
    ca_file: Path | None = None
    """A PEM file with the authority that signed the brokers' certificates. Without it, the system's are used."""
    certificate_file: Path | None = None
    """The relay's own certificate in PEM, for a broker that asks for one."""
    key_file: Path | None = None
    """That certificate's private key, in PEM."""
    sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    """How the relay proves its password."""
    username: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The relay's SASL user. Without it, SASL is not used."""
    password: SecretStr | None = None
    """That user's password."""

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
    """The folder that holds the embedded database, a dev stack's state, and the record of the last commit, by
    which a restore is noticed. Put it on a disk that lasts.
    """
    database_url: SecretStr | None = None
    """A `postgresql://` URL. Without it, Ekbaar runs an embedded database in `data_dir`.

    It may name several hosts, or PgBouncer: see docs/high-availability.md. A server on another machine is
    verified by TLS: see docs/security.md.
    """
    replica_url: SecretStr | None = None
    """The URL of a standby that serves reports and the console's front page. See docs/high-availability.md."""
    database_connections: int = Field(default=10, ge=2)
    """How many connections each process may open. It may open as many again to each Citus worker node."""
    shards: int = Field(default=1, ge=1, le=MAX_SHARDS)
    """How many shards a new database starts with. See docs/sharding.md."""
    service_role: str = SERVICE_ROLE
    """The database role to which `ekbaar migrate` grants what the service needs. See docs/controls.md."""
    allow_owner_role: bool = False
    """Lets `ekbaar serve` and `ekbaar worker` run as a role that could alter the ledger."""
    encryption_keys: list[SecretStr] = []
    """The keys that encrypt stored secrets. One is required outside a dev stack, and `ekbaar secret` makes it.

    The first encrypts, and any of them decrypts. To rotate them, see docs/controls.md.
    """
    public_url: Url | None = None
    """Where buyers' browsers and aggregators reach this service. It is required outside a dev stack."""
    shop_name: str = "Ekbaar"
    """The name that is shown to buyers, in the console and in a payout's narration. Until you set it, buyers
    see `company.legal_name`, or else the host of `public_url`.
    """
    home_state: str | None = Field(default=None, pattern=f"^({STATE_CODES})$", coerce_numbers_to_str=True)
    """The GST code of the state from which you invoice commission and fees. It is required outside a dev stack."""
    company: Company | None = None
    """Your company's details. Without them, there are no invoices and no GST files. See docs/month-end.md."""
    tally: TallySettings = TallySettings()
    """Your company and ledgers in Tally, for `ekbaar export tally`."""
    bank_holidays: BankCalendar = DEFAULT_CALENDAR
    """Corrections to the list of bank holidays, which is Mumbai's. Working days decide when money is late. See
    docs/reconciliation.md.
    """
    bank_accounts: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,30}$")], SecretStr] = {}
    """Your own bank accounts, each as a name for the ledger and the account's number, such as `{ main =
    "926020000000101" }`. The account `main` always exists.
    """
    escrow_account: str | None = None
    """The one of `bank_accounts` that holds sellers' money. See docs/flow-of-funds.md."""

    checkout_lifetime_seconds: Positive = 15 * 60
    """How long a checkout can be paid, from its opening or from its turn in the waiting room."""
    late_decision_seconds: Positive = 30 * 60
    """How long a late payment waits for the shop to accept or decline it."""
    confirm_above_paise: int = Field(default=50_000_00, ge=0)
    """A success for a larger amount is confirmed by a status check."""
    chargebacks_borne_by: Literal["sellers", "marketplace"] = "sellers"
    """Who bears a lost dispute. A change applies to disputes that are opened from then on."""
    return_url_schemes: list[_AppScheme] = []
    """Your apps' own URL schemes, to which a checkout's `return_url` may lead besides http and https."""
    return_window_days: int = Field(default=7, ge=0, le=365)
    """How long after delivery a seller's money is released, unless the line or its seller has a window of its
    own. A change applies to deliveries that are marked from then on.
    """
    payout_terms: DefaultPayoutTerms = DefaultPayoutTerms()
    """The payout terms that apply where a seller's own leave one out. See docs/sellers.md."""
    debt_case_after_days: int = Field(default=14, gt=0, le=365)
    """How long a seller may owe you before a `seller_in_debt` case opens."""
    undelivered_after_days: int = Field(default=30, gt=0, le=365)
    """How long a paid seller order may stay undelivered before an `undelivered` case opens."""
    payout_time: time = time(10)
    """When the daily payout run is made, in IST."""
    reconcile_daily: bool = True
    """Whether a worker reconciles each morning."""
    recon_time: time = time(7)
    """When the morning's reconciliation begins, in IST."""
    audit_nightly: bool = True
    """Whether a worker audits the books each night. See docs/ledger.md."""
    audit_time: time = time(3)
    """When the nightly audit begins, in IST."""
    audit_recheck_days: int = Field(default=90, ge=2, le=366)
    """Within how many nights the nightly audit checks all of the past again. With the default, a night in the
    eighth year reads about a month's trade.
    """
    account_change_hold_hours: int = Field(default=24, ge=0, le=24 * 30)
    """How long a seller's payouts are held after a change of bank account."""
    approve_refunds_above_paise: int = Field(default=5_000_00, ge=0)
    """Operators' refunds of one payment need a checker once they pass this amount."""
    unchecked_refunds_a_day_paise: int = Field(default=25_000_00, ge=0)
    """The most that one operator may refund with no checker, in any 24 hours."""

    risk: RiskSettings = RiskSettings()
    """Rate limits, rules against abuse, and your own risk engine. A limit of 0 is off. See docs/risk.md."""
    notifier: NotifierSettings | None = None
    """A gateway for SMS or WhatsApp. Without it, buyers get no messages. See docs/notifier.md."""
    kafka: KafkaSettings | None = None
    """Where `ekbaar relay` sends events. See docs/kafka.md."""
    keep_events_days: int = Field(default=90, ge=1, le=36_500)
    """Older events are pruned, once every subscriber and the relay have had them."""

    providers: dict[str, GatewaySettings] = {}
    """The aggregators that take payments. At least one is required outside a dev stack.

    `NAME` is `razorpay`, `cashfree` or an installed connector. See docs/providers.md.
    """
    routes: dict[Method, list[Route]] = {}
    """Which aggregators take which method of payment. See docs/routing.md.

    Each `METHOD`, such as `card` or `upi_intent`, has a list of routes, and an empty list switches it off. A
    method that you leave out tries `providers` in the order in which they are configured.
    """
    payout_providers: dict[str, PayoutSettings | BankFileSettings] = {}
    """The providers that pay sellers. Without one, nobody is paid. New payouts go through the first, and any
    other only finishes those that it has.

    `NAME` is `razorpay`, `cashfree` or an installed connector. See docs/payout-providers.md.
    """
    penny_drops: PennyDropSettings | None = None
    """Who verifies sellers' bank accounts. Without this section, it is the first of `payout_providers` that
    can. A setting that you leave out comes from the provider's entry there.
    """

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
