"""SQL for what a subscriber is owed and has accepted, worked out from its cursor.

Most deliveries have no row. An event after the cursor is waiting, and so is one that a batch holds unanswered. Any
other since the subscriber was added was accepted at its first call, unless it has a row in `deliveries`.

Each query here is for a LATERAL join to `delivery_cursors AS cursor`. Its `where` may name the event's `position`,
`type` and `created_at`.
"""

from typing import Literal

Order = Literal["ASC", "DESC"]

_EVENT = "position, event_id, type, created_at"

# The events that batches hold unanswered, to follow FROM. `batch` is in scope.
UNANSWERED_EVENTS = f"""
    unnest(batch.unanswered) AS span, LATERAL (
        SELECT {_EVENT} FROM event_positions WHERE position >= lower(span) AND position < upper(span) OFFSET 0
    ) AS event
"""


def select_wanted_events(where: str, limit: int | str, order: Order = "ASC") -> str:
    """The published events of the subscriber's types. Those of other types are not read, however many there are."""
    # Not `type = wanted`, which would let the planner read all types by position.
    return f"""
        (
            SELECT {_EVENT} FROM event_positions WHERE cursor.types IS NULL AND {where}
            ORDER BY position {order} LIMIT {limit}
        ) UNION ALL (
            SELECT of_type.* FROM unnest(cursor.types) AS wanted, LATERAL (
                SELECT {_EVENT} FROM event_positions WHERE type = ANY(ARRAY[wanted]) AND {where}
                ORDER BY type {order}, position {order} LIMIT {limit}
            ) AS of_type
            ORDER BY position {order} LIMIT {limit}
        )
    """


def select_deliveries(
    *, only_waiting: bool, where: str = "true", limit: int | str = "ALL", order: Order = "ASC"
) -> str:
    """The subscriber's deliveries by position, with the columns of `deliveries`, whether or not they have rows."""
    if only_waiting:
        events = f"""
            {select_wanted_events(f"position > cursor.position AND {where}", limit, order)}
            UNION ALL
            SELECT * FROM (
                SELECT event.* FROM delivery_batches AS batch, {UNANSWERED_EVENTS}
                WHERE batch.subscriber_id = cursor.subscriber_id AND batch.due_at IS NOT NULL
            ) AS in_flight WHERE {where}
        """
    else:
        events = select_wanted_events(f"position > cursor.starts_after AND {where}", limit, order)
    return f"""
        (
            SELECT subscriber_id, {_EVENT}, due_at, failures, last_error, delivered_at FROM deliveries
            WHERE subscriber_id = cursor.subscriber_id AND {where} {"AND due_at IS NOT NULL" if only_waiting else ""}
            ORDER BY position {order} LIMIT {limit}
        ) UNION ALL (
            SELECT cursor.subscriber_id, event.*, waiting.due_at, 0, NULL,
                   CASE WHEN waiting.due_at IS NULL THEN coalesce(batch.answered_at, event.created_at) END
            FROM ({events}) AS event
            LEFT JOIN LATERAL (
                SELECT * FROM delivery_batches
                WHERE event.position <= cursor.position
                    AND subscriber_id = cursor.subscriber_id AND last_position >= event.position
                ORDER BY last_position LIMIT 1
            ) AS batch ON batch.first_position <= event.position,
            LATERAL (
                SELECT CASE
                    WHEN event.position > cursor.position THEN event.created_at
                    WHEN batch.unanswered @> event.position THEN batch.due_at
                END AS due_at
            ) AS waiting
            WHERE event.position > cursor.position OR NOT EXISTS (
                SELECT FROM deliveries WHERE subscriber_id = cursor.subscriber_id AND position = event.position OFFSET 0
            )
        )
        ORDER BY position {order} LIMIT {limit}
    """
