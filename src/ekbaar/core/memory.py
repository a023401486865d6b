"""Python's collector of cycles, set for a process that serves for weeks."""

import gc

# Its default, 700, is less than one batch makes, so it would look through the requests in flight again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_seldom() -> None:
    """Call it once all is set up. What exists by then is never looked through again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
