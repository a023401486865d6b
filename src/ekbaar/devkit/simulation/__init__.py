"""A deterministic simulation: weeks of traffic against the real code, with faults injected from a seed."""
