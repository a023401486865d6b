"""`ekbaar trial`: guided checks of each configured provider, with its test keys and no database. See docs/trial.md."""
