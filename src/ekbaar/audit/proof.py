"""One thing that must be true of the books."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Proof:
    claim: str
    faults: str  # SQL that gives one sentence for each exception to the claim
