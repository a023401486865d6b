"""The result of one of the doctor's checks. Its fields are the keys of `ekbaar doctor --json`."""

from typing import Literal

from msgspec import Struct


class CheckResult(Struct, frozen=True):
    check: str
    # advice: it works, and could be safer. skipped: there is nothing to check, or no way to.
    result: Literal["ok", "advice", "failed", "skipped"]
    detail: str
    mend: str | None = None  # the remedy


def clock_result(check: str, ahead_seconds: float, tolerance_seconds: float) -> CheckResult:
    if abs(ahead_seconds) <= tolerance_seconds:
        return CheckResult(check, "ok", f"It is within {tolerance_seconds:.0f} s of this machine's.")
    return CheckResult(
        check,
        "failed",
        f"This machine is {abs(ahead_seconds):.0f} s {'ahead of' if ahead_seconds > 0 else 'behind'} it.",
        "Run NTP on every machine: `timedatectl set-ntp true`. Leases, expiry and signatures go by the clock.",
    )
