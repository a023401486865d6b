"""Background work: what a job is, how its rows are claimed, and the worker that runs it."""
