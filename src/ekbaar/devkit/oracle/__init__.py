"""The test oracle: checks a finished simulation. It imports nothing of Ekbaar, so it cannot share a bug with it."""
