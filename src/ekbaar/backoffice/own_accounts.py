"""The marketplace's own accounts that come in families, such as one for each bank account."""

from collections.abc import Collection, Mapping

from ekbaar.core.settings import Settings


def sub_accounts(settings: Settings) -> Mapping[str, Collection[str]]:
    """What may follow the colon, by family."""
    return {
        "bank": settings.bank_account_names,
        **dict.fromkeys(
            ("provider_receivable", "opening_receivable", "settlement_in_transit"), settings.providers
        ),
        "provider_payable": list({**settings.providers, **settings.payout_providers}),
        **dict.fromkeys(("gst_payable", "tcs_payable"), ("igst", "cgst", "sgst")),
    }
