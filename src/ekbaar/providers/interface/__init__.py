"""What a connector implements: `gateway` and `settlements`, or `payouts`, or all three, declared as `plugins`.

A connector only translates. It keeps no state, never retries a call that could move money, and makes no
decisions: it returns what the provider said as an update, or raises one of `errors`.
"""
