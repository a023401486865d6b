"""Reading events from a topic and from the API, so that the relay and Debezium are checked in the same way."""

import json
from collections import defaultdict


def first_copies(messages):
    """Each key's events, as seen by a consumer that drops repeats by id."""
    seen, streams = set(), defaultdict(list)
    for message in messages:
        event, headers = json.loads(message.value()), dict(message.headers())
        assert headers == {"id": event["id"].encode(), "type": event["type"].encode()}
        if event["id"] not in seen:
            seen.add(event["id"])
            streams[message.key().decode()].append(event)
    return streams


async def published(market):
    """Each key's events, as the API gives them."""
    streams, page = defaultdict(list), {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = await market.get(f"/events?limit=1000&cursor={page['next_cursor']}")
        for event in page["items"]:
            streams[event["checkout_id"] or event["seller_id"] or event["data"]["id"]].append(event)
    return streams
