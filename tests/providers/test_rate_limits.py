from hypothesis import given
from hypothesis import strategies as st

from ekbaar.providers.rate_limits import BucketState, RateLimits
from ekbaar.providers.toolkit.transport import Endpoint

START = 1_800_000_000.0
BUYER = [Endpoint.ORDER, Endpoint.PAYMENT]
CHECK = [Endpoint.STATUS]


def take_all(limits, state, calls, now):
    taken = 0
    while not limits.wait_seconds(state, calls, now):
        limits.take(state, calls, now)
        taken += 1
    return taken


@given(st.integers(1, 300), st.lists(st.floats(0, 20), min_size=1, max_size=60))
def test_no_minute_holds_more_calls_than_the_limit_wherever_it_starts(limit, pauses):
    limits, state, now, times = RateLimits({"status": limit}), BucketState(), START, []
    for pause in pauses:
        now += pause
        times += [now] * take_all(limits, state, CHECK, now)
    assert all(later - earlier > 59.99 for earlier, later in zip(times, times[limit:], strict=False))


def test_waiting_as_long_as_told_is_enough():
    limits, state, now = RateLimits({"status": 100}), BucketState(), START
    assert take_all(limits, state, CHECK, now) == 10
    for _ in range(91):
        now += limits.wait_seconds(state, CHECK, now)
        assert take_all(limits, state, CHECK, now) == 1
    assert round(now - START) == 60


def test_background_calls_cannot_use_up_what_buyers_need():
    limits, state = RateLimits({"all": 200}), BucketState()
    assert limits.available(state, Endpoint.STATUS, START, at_most=99) == 10
    assert (take_all(limits, state, CHECK, START), take_all(limits, state, BUYER, START)) == (10, 5)


def test_buyers_can_use_it_all_and_background_calls_then_wait():
    limits, state = RateLimits({"all": 200}), BucketState()
    assert (
        take_all(limits, state, BUYER, START),
        limits.available(state, Endpoint.STATUS, START, at_most=9),
    ) == (
        10,
        0,
    )


def test_a_429_on_a_check_stops_all_background_calls_and_no_buyer():
    limits, state = RateLimits({}), BucketState()
    state.pause(Endpoint.STATUS, START + 7)
    waits = [limits.wait_seconds(state, calls, START) for calls in (CHECK, [Endpoint.REFUND], BUYER)]
    assert waits == [7, 7, 0]


def test_a_process_whose_clock_is_behind_gets_what_is_left_and_no_more():
    limits, state, calls = RateLimits({"order": 100}), BucketState(), [Endpoint.ORDER]
    limits.take(state, calls, 1120)
    assert limits.wait_seconds(state, calls, 1000) == 0
    limits.take(state, calls, 1000, times=9)
    assert limits.wait_seconds(state, calls, 1000) > 0
