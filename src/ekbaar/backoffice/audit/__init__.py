"""Proves the books. It reads any table, and shares no arithmetic with the code that wrote them."""
