"""Benchmarks. Each figure is a ratio to the yardstick, measured in the same run on the same server."""
