"""Pure functions that work on a `Change`. They read no clock, database or network."""
