"""A guided try of each configured provider with its test keys. It needs no database. See docs/trial.md."""
