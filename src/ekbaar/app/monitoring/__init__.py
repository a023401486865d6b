"""Health probes, metrics, and the checks of `ekbaar doctor`."""
