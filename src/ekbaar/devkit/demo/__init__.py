"""The scenario that `ekbaar demo` runs."""
