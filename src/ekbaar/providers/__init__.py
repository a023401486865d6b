"""Everything between Ekbaar and the aggregators and payout providers. See docs/connectors.md to add one.

    interface/    what a connector implements
    toolkit/      what a connector may use
    connectors/   the built-in connectors, Razorpay and Cashfree

The modules beside them are what Ekbaar does around any connector, and name none:

    registry                      loads connectors by entry point, and checks their settings
    routing, reservations         choose a gateway for a payment
    payout_providers, verifiers   choose who sends payouts, and who makes penny drops
    circuit_breaker, rate_*       limit calls; `health` shares their state between processes
    jobs, retries                 make calls in the background
    next_actions                  falls back to hosted UPI
    inbox, redaction              store and apply webhooks
    settlement_reports            recognises and reads a settlement report
    freeze                        stops refunds and payouts after a database restore
"""
