"""The daily payout run: who is paid how much, and whether the run may go ahead."""
