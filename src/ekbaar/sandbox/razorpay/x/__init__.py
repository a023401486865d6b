"""RazorpayX: payouts and penny drops. It shares the gateway's host and manners, but not its keys."""
