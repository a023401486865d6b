"""Providers' webhooks: verified, stored once, and applied.

service       receives a webhook, applies it at once if it can, and otherwise queues it for a worker
channels      what payments, payouts and reconciliation implement, to be given their webhooks
messages      a webhook as it is stored: compressed and encrypted, with its signature
compression   the compression
store         the SQL
"""
