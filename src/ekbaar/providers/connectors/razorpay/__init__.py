"""Razorpay's gateway and settlements, and RazorpayX for payouts. Start at `plugin`."""
