"""Benchmarks. Each figure is a ratio to a PostgreSQL-only baseline, the yardstick, measured in the same run."""
