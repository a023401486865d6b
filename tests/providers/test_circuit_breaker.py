import pytest

from ekbaar.providers.circuit_breaker import AttemptOutcome, CircuitBreaker


def after_calls(calls, breaker=None, now=0):
    breaker = breaker or CircuitBreaker()
    for call in calls:
        breaker.record_call(worked=call == "+", started_at=now, now=now)
    return breaker


@pytest.mark.parametrize(
    ("calls", "fault", "is_dead"),
    [
        ("-" * 7, None, False),
        ("-" * 8, "errors", True),
        ("+-" * 8, "errors", False),
        ("++++-" * 100, None, False),
        ("+" * 50 + "-" * 19, None, False),
        ("+" * 50 + "-" * 20, "errors", True),
    ],
)
def test_errors_open_it_only_when_they_are_many_and_frequent(calls, fault, is_dead):
    breaker = after_calls(calls)
    assert (breaker.fault, breaker.is_down) == (fault, is_dead)


def test_it_lets_three_probes_through_every_thirty_seconds():
    breaker, admitted = after_calls("-" * 8), []
    for now in range(70):
        if breaker.admits(now):
            breaker.record_admission(now)
            admitted.append(now)
    assert admitted == [30, 31, 32, 60, 61, 62]


def test_only_three_good_probes_in_a_row_close_it():
    breaker = after_calls("-" * 8, now=10)
    for _ in range(5):
        breaker.record_call(worked=True, started_at=9, now=11)
    assert after_calls("++-++", breaker, now=50).fault == "errors"
    assert after_calls("+", breaker, now=80).fault is None
    assert after_calls("-" * 7, breaker, now=81).fault is None


@pytest.mark.parametrize(
    ("outcomes", "fault"),
    [
        ([AttemptOutcome.DECLINED] * 19, None),
        ([AttemptOutcome.DECLINED] * 20, "collapse"),
        ([AttemptOutcome.PAID, AttemptOutcome.DECLINED, AttemptOutcome.DECLINED] * 50, None),
        ([AttemptOutcome.PAID, AttemptOutcome.OUTAGE] * 10, "collapse"),
    ],
)
def test_a_collapse_takes_many_buyers(outcomes, fault):
    breaker = CircuitBreaker()
    for number, outcome in enumerate(outcomes):
        breaker.record_outcome(f"buyer-{number}", outcome, started_at=0, now=0)
    assert breaker.fault == fault
