"""Fuzzes one target with Atheris, in this process: `python -m tests.fuzz.campaign TARGET FOLDER [LIBFUZZER_FLAGS]`.

FOLDER has the `corpus`, which grows. A fault does not end the run: the shortest input for each is kept in `faults`.
"""

import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris

# Enough for Python, the product and the fuzzer, which together take under 200 MB.
MAX_MEMORY_BYTES = 512 * 2**20
# Of CPU time, so that a busy machine makes no fault. The longest input is read in a fraction of this.
MAX_SECONDS_AN_INPUT = 3
# For code that never looks at a signal, or that waits. It ends the run.
_MAX_WALL_SECONDS_AN_INPUT = 60


class TooSlow(BaseException):
    """Not an `Exception`, so that no parser can take it for its own."""


def _raise_too_slow(*_):
    raise TooSlow


def _stretch(random, content, max_size):
    """Repeats a few bytes until they fill the input, which shows up work that grows faster than the input."""
    start = random.randrange(len(content))
    piece = content[start : start + random.choice([1, 1, 2, 3, 5, 12, 40])]
    return content[:start] + piece * ((max_size - len(content)) // len(piece)) + content[start:]


def _name_of(error):
    """Its type, and the last line of ours that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [
        each for each in frames if "/src/ekbaar/" in each.filename or each.filename.endswith("targets.py")
    ][-1]
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.name}"


def main(name, folder, *flags):
    with atheris.instrument_imports(include=["ekbaar"]):
        from tests.fuzz.targets import MAX_INPUT_BYTES, TARGETS

        target, faults = TARGETS[name], Path(folder) / "faults"
        path = Path(folder) / "input"
        # The connectors are imported on first use.
        path.write_bytes(b"")
        target.reads(path)
    faults.mkdir(exist_ok=True)

    def try_one(content):
        path.write_bytes(content)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS_AN_INPUT)
            target.reads(path)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            kept = faults / _name_of(error)
            if not kept.exists() or len(content) < kept.stat().st_size:
                kept.write_bytes(content)
                kept.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")

    def mutate(content, max_size, seed):
        random = Random(seed)
        chance = random.random()
        if chance < 0.01 and 0 < len(content) < max_size:
            return _stretch(random, content, max_size)
        content = content[: MAX_INPUT_BYTES // 8]  # A stretched input is too slow to breed from.
        if chance < 0.4 and target.mutate:
            with suppress(ValueError, IndexError, RecursionError):  # It is no longer in its format.
                return target.mutate(random, content)[:max_size]
        return atheris.Mutate(content, min(max_size, len(content) + 200))

    signal.signal(signal.SIGVTALRM, _raise_too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    options = [
        f"-max_len={MAX_INPUT_BYTES}",
        f"-timeout={_MAX_WALL_SECONDS_AN_INPUT}",
        f"-artifact_prefix={faults}/",
    ]
    atheris.Setup([name, *options, *flags, f"{folder}/corpus"], try_one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
