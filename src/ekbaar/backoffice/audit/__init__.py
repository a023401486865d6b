"""The audit: invariants over all the books, and the hash chain that makes tampering evident.

It reads any table, and shares no arithmetic with the code that wrote them.
"""
