"""Shards of pay-in: each holds some of the checkouts, with their payments, refunds, disputes and webhooks.

Home, the schema that has everything else, is shard 0. Each other shard is a schema of its own, which Citus may place on
a worker node. The books stay at home: a shard queues its journals and events, and `payments/draining.py` books them.

Start at `queries.py`, which says how to read a shard's table. `router.py` has a process's connections to the shards,
`schema.py` makes one, and `citus.py` places and moves it.
"""
