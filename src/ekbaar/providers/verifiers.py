"""The providers that verify sellers' accounts by penny drop. They may differ from the one that sends payouts."""

from typing import Any

import aiohttp

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import NO_PENNY_DROPS, PayoutSettings, PennyDropSettings, Settings
from ekbaar.providers.health import HealthStore
from ekbaar.providers.interface.payouts import PayoutConnector
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.rate_limiter import ProviderRateLimiter
from ekbaar.providers.registry import PAYOUT_PROVIDERS, build_payout_connector
from ekbaar.providers.toolkit.transport import Limiter


class Verifiers:
    """`chosen` gets new accounts. The others only finish the penny drops that they have begun."""

    def __init__(
        self, settings: Settings, session: aiohttp.ClientSession, jobs: ProviderJobs[PayoutConnector]
    ) -> None:
        connectors = {name: each for name, each in jobs.connectors.items() if each.supports_penny_drops}
        rate_limiters = {name: jobs.rate_limiters[name] for name in connectors}
        self.settings = {name: settings.payout_apis[name] for name in connectors}
        drops = settings.penny_drops
        self.chosen = drops.provider if drops else next(iter(connectors), NO_PENNY_DROPS)
        if drops and (name := drops.provider) != NO_PENNY_DROPS:
            self.settings[name] = verifier_settings(drops, settings)
            rate_limiters[name] = jobs.rate_limiters.get(name) or _build_rate_limiter(name, jobs)
            connectors[name] = _build_verifier(drops, settings, session, rate_limiters[name])
        self.jobs = ProviderJobs(jobs.database, jobs.runtime, jobs.scheduler, connectors, rate_limiters)


def _build_verifier(
    drops: PennyDropSettings, settings: Settings, session: aiohttp.ClientSession, limiter: Limiter
) -> PayoutConnector:
    name = drops.provider
    try:
        connector = build_payout_connector(name, verifier_settings(drops, settings), session, limiter)
    except SetupError as error:
        raise SetupError(str(error).replace(f"payout_providers.{name}", "penny_drops")) from None
    if not connector.supports_penny_drops:
        raise SetupError(
            f"penny_drops: {name} cannot make them with these keys from this account. Give a key_id and "
            f'key_secret or an account_number that can, or set provider = "{NO_PENNY_DROPS}".'
        )
    return connector


def verifier_settings(drops: PennyDropSettings, settings: Settings) -> PayoutSettings:
    payout_settings = settings.payout_apis.get(drops.provider)
    given: dict[str, Any] = drops.model_dump(exclude={"provider", "fee_paise"}, exclude_none=True)
    if drops.fee_paise is not None:
        given["penny_drop_fee_paise"] = drops.fee_paise
    if drops.key_id:
        given |= {"verification_key_id": drops.key_id, "verification_key_secret": drops.key_secret}
    if drops.account_number:
        given["account_type"] = None
    if payout_settings:
        merged = payout_settings.model_copy(update=given)
    elif drops.key_secret:
        # No webhook is routed to it, but a connector may insist on a secret for them.
        merged = PayoutSettings(**given, webhook_secrets=[drops.key_secret])
    else:
        raise SetupError(
            f"penny_drops needs key_id and key_secret, since {drops.provider} is not under payout_providers."
        )
    if drops.bank_account not in (None, *settings.bank_account_names):
        raise SetupError(f"penny_drops.bank_account must be one of {', '.join(settings.bank_account_names)}.")
    return merged


def _build_rate_limiter(name: str, jobs: ProviderJobs[PayoutConnector]) -> ProviderRateLimiter:
    channel = f"{name}/penny_drops"
    limits = PAYOUT_PROVIDERS.rate_limits(name, {})
    return ProviderRateLimiter(channel, limits, HealthStore(jobs.database, jobs.runtime, [channel]))
