"""How the aggregators pay the merchant: in daily batches, from the sandbox's own books."""
