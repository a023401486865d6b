"""The pay page, which a buyer's browser shows at a checkout's `pay_url`."""
