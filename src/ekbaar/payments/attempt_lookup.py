"""From an aggregator's ids to our payment attempt. Webhooks, reconciliation and recovery all use this."""


def attempt_id_sql(provider: str, *, order_id: str, reference: str, charge_ids: list[str]) -> str:
    """An SQL expression for the attempt's id in one shard, or NULL.

    Each argument is SQL too, and the first id to match wins. `reference` is the attempt's own id, which an aggregator
    may use as its order's id. Inside the expression, an unqualified column name means that of `payments` or `charges`
    if they have one.
    """
    matches = [
        f"payments WHERE provider_order_id = {order_id}",
        f"payments WHERE id = {reference}",
        *(f"charges WHERE id = {charge_id}" for charge_id in charge_ids),
    ]
    queries = (
        f"(SELECT attempt_id FROM shard.{match} AND provider = {provider} LIMIT 1)" for match in matches
    )
    return f"coalesce({', '.join(queries)})"
