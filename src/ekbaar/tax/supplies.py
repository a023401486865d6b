"""The GST inside a seller's price."""

from ekbaar.core.money import share

# A line may mix goods at several rates, so any share up to the highest rate can be GST.
HIGHEST_GST_BPS = 4000
# What the services of section 9(5) bear, or have borne.
_OPERATOR_RATES_BPS = (500, 1200, 1800)
# An invoice may be rounded to the rupee.
_ROUNDING_PAISE = 100


def could_be_gst(gst_paise: int, taxable_paise: int) -> bool:
    return gst_paise <= share(taxable_paise, HIGHEST_GST_BPS, 10_000) + _ROUNDING_PAISE


def operator_rate_bps(gst_paise: int, taxable_paise: int) -> int | None:
    """The one rate that gives this GST, if there is one."""
    off_paise, bps = min(
        (abs(share(taxable_paise, bps, 10_000) - gst_paise), bps) for bps in _OPERATOR_RATES_BPS
    )
    return bps if gst_paise and taxable_paise and off_paise <= _ROUNDING_PAISE else None
