"""Each check says what differences stand now. `findings` turns that into cases."""
