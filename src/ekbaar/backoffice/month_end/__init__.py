"""Closing a month: what is left to do, the lock, and the files for the portals and for Tally."""
