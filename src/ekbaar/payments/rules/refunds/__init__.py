"""The rules of a refund, from its request to its result."""
