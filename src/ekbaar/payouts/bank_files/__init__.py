"""The payout provider `bank_file`: payouts leave in a file that finance uploads to the bank."""
