"""Match each bank statement line with a batch, a journal, a provider's bill or a rule. The rest goes to suspense."""
