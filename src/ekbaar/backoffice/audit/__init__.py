"""The audit: invariants over all the books, and the hash chain that makes tampering evident.

It reads any table, and shares no arithmetic with the code that wrote them. Start at `run.py`. `subjects.py` divides the
books into parts, `tasks.py` chooses the parts to check, and a file for each domain holds its invariants.
"""
