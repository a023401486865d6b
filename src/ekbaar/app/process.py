"""Garbage-collector and open-file settings for a long-running process."""

import gc
import resource

# The default, 700, is less than one batch allocates, so requests in progress would be scanned again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# A usual default is 1,024, or 256, and each request and call in progress has a socket. macOS allows no more than this.
_OPEN_FILES = 10_240


def tune_process() -> None:
    """Call it once start-up is complete. The cycle collector never again scans what exists by then."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))
