"""Money, ids, time, errors and settings, which every other layer uses. Nothing here touches the database or network."""
