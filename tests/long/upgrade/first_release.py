"""Runs the first release's `ekbaar` command, with that release's source first on PYTHONPATH."""

import sys
from contextlib import nullcontext
from unittest.mock import MagicMock

if __name__ == "__main__":
    # We do not depend on these two. Without them it reads no MT940, and takes every text file for UTF-8.
    sys.modules["mt940"] = sys.modules["charset_normalizer"] = MagicMock()

    from ekbaar.cli import main
    from ekbaar.dev.demo import listener
    from ekbaar.worker import Worker

    # Work is done only when the test moves the clock, so that the test decides what is left in flight.
    Worker.running = lambda *_: nullcontext()
    # The demo's own subscriber would be removed as it stops, after the test has noted everything.
    listener.order_service = lambda _: nullcontext()
    main()
