"""Rate limits, and the risk check on each payment attempt before any aggregator is called."""
