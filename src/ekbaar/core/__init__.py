"""Money, ids, time, refusals and settings: the words that every other layer speaks."""
