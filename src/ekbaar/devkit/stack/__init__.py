"""A whole stack on one machine, with the sandbox in place of the aggregators. Not for real money."""
