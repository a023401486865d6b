"""Whom we refuse: rate limits, and a verdict on each attempt before any aggregator is called."""
