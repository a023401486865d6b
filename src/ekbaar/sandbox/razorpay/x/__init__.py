"""RazorpayX: payouts and penny drops. It shares the gateway's host and conventions, but not its keys."""
