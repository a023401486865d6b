"""Reconciliation: match our books with the aggregators' and the bank's, and open a case for each difference.

Files are imported at any time. `runs.py` then does these steps, in order:

1. `importing/` stores bank statements and settlements, from files or from the aggregators' APIs.
2. `confirming.py` asks providers about money that those lines show and our books lack.
3. `matching_bank/` matches each statement line with a batch, a journal, a provider's bill or a rule.
4. `matching_settlements/` matches each settlement line with its journal, and books each batch.
5. `checks/` lists the differences that remain, and opens or closes their cases.
6. `overdue_captures.py` withholds sellers' money for captures that were never settled.

`withdrawing/` undoes an import. `statements/` parses the banks' file formats.

No Python code adds our side of a match. The trigger `post_entries` on `entries` copies each entry on
a `bank:` account to `bank_items`, and each checkout's entry on a `provider_receivable:` account to `receivables`.

The opening day is the day of the opening balances, on which the books begin. A batch or line from before it is
"history", and is not matched.
"""
