"""Pure functions on a `CheckoutChange`, with no clock, database or network. `unit_of_work` runs them."""
