"""The pay page: what a buyer's browser sees at a checkout's `pay_url`."""
