"""Which of a file's lines of one day are stored already. A pure decision.

A bank gives its lines no id, and an amount with its balance is not one: an account that is swept to zero repeats
both. But each file holds an unbroken run of the day's lines, so two runs either share an end, or one lies in the
other, or they share nothing. Where the balances allow more than one of these, UTRs decide, then the balances at
which the day opens and closes, and then the words.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from msgspec import Struct

from ekbaar.backoffice.recon.importing.narrations import discreet


class Seen(Struct, frozen=True, gc=False):
    """A line, as one file shows it."""

    id: int  # a stored line's; of a given line, its place
    place: int | None
    amount_paise: int
    balance_paise: int | None
    utr: str | None
    narration: str
    reference: str | None
    file_id: str
    has_days_start: bool  # its file's period begins on an earlier day

    @property
    def before_paise(self) -> int | None:
        return None if self.balance_paise is None else self.balance_paise - self.amount_paise


class Edges(Struct, frozen=True):
    """The balances at which the day opens and closes, where the statements of other days show them."""

    opening_paise: int | None = None
    closing_paise: int | None = None


_UNKNOWN = Edges()

Run = Sequence[Seen]
Pair = tuple[Seen, Seen]  # stored, given


class Undecidable(Exception):
    """The given lines may be stored ones, such as this, or new."""

    def __init__(self, stored: Seen) -> None:
        self.stored = stored


@dataclass(slots=True)
class Overlap:
    pairs: list[Pair] = field(default_factory=list)
    is_assumed: bool = False  # Nothing tells some of the lines from ones that merely look the same.


def pair_whole_day(stored: Run, given: Run) -> list[Pair]:
    """In any order and wording, by the best evidence first."""
    evidence: tuple[Callable[[Seen], Hashable], ...] = (
        lambda line: line.utr and (line.utr, line.balance_paise),
        lambda line: line.utr,
        lambda line: (line.balance_paise, _words(line.narration)),
        lambda line: (_words(line.narration),),
        lambda line: None if line.balance_paise is None else (line.balance_paise,),
        lambda line: True,
    )
    pairs: list[Pair] = []
    for key_of in evidence:
        waiting: dict[Hashable, deque[Seen]] = defaultdict(deque)
        for line in given:
            if key := key_of(line):
                waiting[line.amount_paise, key, line.utr is None].append(line)
        for line in stored:
            key = key_of(line)
            with_utr, without = (waiting.get((line.amount_paise, key, each)) for each in (False, True))
            if queue := with_utr if with_utr and line.utr in (None, with_utr[0].utr) else without:
                pairs.append((line, queue.popleft()))
        stored, given = _unpaired(stored, pairs, 0), _unpaired(given, pairs, 1)
    return pairs


def pair_part_of_day(
    stored: Run, given: Run, *, has_days_end: bool, is_imported: bool = False, edges: Edges = _UNKNOWN
) -> Overlap:
    """`stored` is in the order of each file. `is_imported` if the given file has come before. Raises `Undecidable`."""
    runs = list(_runs(stored))
    # Files mostly come in order. Their runs are then one, unless that would leave a line apart from its double.
    if len(runs) > 1 and all(_follows(*each) for each in pairwise(stored)):
        pairs = _Day(given, [stored], has_days_end, is_imported, edges).place(stored, set()).pairs
        if not any(map(_is_marked_alike, _pair_rest(pairs, stored, given))):
            runs = [stored]
    day = _Day(given, runs, has_days_end, is_imported, edges)
    overlap, unplaced = Overlap(), []
    taken: set[int] = set()
    for run in runs:
        found = day.place(run, taken)
        if not found.pairs or _is_chance(found.pairs, run, given):
            unplaced.append(run)
        else:
            overlap = Overlap(overlap.pairs + found.pairs, overlap.is_assumed or found.is_assumed)
            taken.update(line.id for _, line in found.pairs)
    if unplaced and len(taken) < len(given):
        day.pair_reordered(overlap, unplaced)
        day.require_no_doubt(overlap)
    return overlap


def _pair_rest(pairs: Sequence[Pair], run: Run, given: Run) -> list[Pair]:
    return pair_whole_day(_unpaired(run, pairs, 0), _unpaired(given, pairs, 1))


def _follows(before: Seen, after: Seen) -> bool:
    return _may_equal(before.balance_paise, after.before_paise)


def _is_chance(pairs: Sequence[Pair], run: Run, given: Run) -> bool:
    """Whether only the ends meet, while the rest of the run is in the file too, and so in another order."""
    if not (rest := _unpaired(run, pairs, 0)):
        return False
    others = [pair for pair in _pair_rest(pairs, run, given) if _is_alike(*pair)]
    has_same_start = _may_equal(run[0].before_paise, given[0].before_paise)
    return _shares_a_utr(others) or (has_same_start and len(others) == len(rest))


class _Day:
    def __init__(
        self, given: Run, runs: Sequence[Run], has_days_end: bool, is_imported: bool, edges: Edges
    ) -> None:
        self._is_imported = is_imported
        self._given = given
        self._runs = runs
        self._may_follow, self._may_precede = not given[0].has_days_start, not has_days_end
        self._opening, self._closing = given[0].before_paise, given[-1].balance_paise
        self._days_opening = edges.opening_paise if self._may_follow else self._opening
        self._days_closing = edges.closing_paise if self._may_precede else self._closing
        self._apart: set[int] = set()  # the first lines of runs that could meet the file only by making a gap
        self._doubts: list[Sequence[Pair]] = []
        # The balances at which a file could join on. A run that comes back to where it began is open at both ends.
        openings = Counter(run[0].before_paise for run in runs)
        closings = Counter(run[-1].balance_paise for run in runs)
        loops = {run[0].before_paise for run in runs if run[0].before_paise == run[-1].balance_paise}
        self._starts = set(openings - closings or openings) | loops
        self._ends = set(closings - openings or closings) | loops
        self._places: dict[int, list[int]] = defaultdict(list)
        for place, line in enumerate(given):
            self._places[line.amount_paise].append(place)

    def place(self, run: Run, taken: set[int]) -> Overlap:
        """Where the run meets the given lines that are not taken, if it does. Like words go before unlike."""
        overlap, can_be_apart = Overlap(), self.adjoins(run)
        for must_be_alike in True, False:
            for pairs in self.alignments(run):
                if not taken.isdisjoint(line.id for _, line in pairs):
                    continue
                if self._has_other_numbers(pairs, can_be_apart=can_be_apart):
                    self._doubts += [] if can_be_apart else [pairs]
                    continue
                if not _shares_a_utr(pairs):
                    if can_be_apart and self._makes_a_gap(run, pairs):
                        self._apart.add(run[0].id)
                        continue
                    if must_be_alike and not all(_is_alike(*pair) for pair in pairs):
                        continue
                if self.is_same(pairs, overlap, can_be_apart=can_be_apart):
                    overlap.pairs = pairs
                    return overlap
        return overlap

    def require_no_doubt(self, overlap: Overlap) -> None:
        """Lines that differ only in their numbers are the same ones, unless a download between them is missing."""
        stored, given = ({pair[side].id for pair in overlap.pairs} for side in (0, 1))
        for pairs in self._doubts:
            if not any(ours.id in stored or theirs.id in given for ours, theirs in pairs):
                raise Undecidable(pairs[0][0])

    def _has_other_numbers(self, pairs: Sequence[Pair], *, can_be_apart: bool) -> bool:
        """The same numbers in another order, as in a date, count only if the files could follow on."""
        return any(
            self._are_two(ours, theirs) and (can_be_apart or _numbers(ours) != _numbers(theirs))
            for ours, theirs in pairs
        )

    def _makes_a_gap(self, run: Run, pairs: Sequence[Pair]) -> bool:
        """Whether this overlap puts lines beyond an edge of the day, where following on would not."""
        start, end = run[0].before_paise, run[-1].balance_paise
        if None in (start, self._opening):
            return False
        opening, closing = self._days_opening, self._days_closing
        if opening is None and not any(map(_is_marked_alike, pairs)):
            opening = self._runs[0][0].before_paise  # An account's first statement gives its opening balance.
        steps = [
            (line.before_paise, line.balance_paise) for each in self._runs if each is not run for line in each
        ]
        steps_back = [(after, before) for before, after in steps]
        from_opening, to_closing = _reached(opening, steps), _reached(closing, steps_back)
        follows = self._may_follow and self._opening in self._ends & _reached(end, steps)
        precedes = self._may_precede and self._closing in self._starts & _reached(start, steps_back)
        if pairs[0][0] is run[0]:
            is_early = follows and start == opening and self._opening not in from_opening
        else:
            is_early = precedes and self._opening == opening and start not in from_opening
        if pairs[-1][0] is run[-1]:
            return is_early or (precedes and end == closing and self._closing not in to_closing)
        return is_early or (follows and self._closing == closing and end not in to_closing)

    def _may_lead_or_follow(self, pairs: Sequence[Pair]) -> bool:
        """The file would bring lines from before all that are stored, and fits after them just as well."""
        first = self._runs[0][0]
        return (
            not self._is_imported
            and len(self._runs) == 1
            and pairs[0][0] is first
            and pairs[0][1] is not self._given[0]
            and self._may_follow
            and self._opening is not None
            and self._opening in self._ends
            and not self._opening == self._days_opening != first.before_paise
            and (first.has_days_start or not any(map(_is_marked_alike, pairs)))
        )

    def alignments(self, run: Run) -> Iterator[list[Pair]]:
        """Each way to lay the run along the given lines so that all which meet agree, the longest first."""
        given, first_paise = self._given, self._given[0].amount_paise
        starts = [(0, place) for place in self._places.get(run[0].amount_paise, ())]
        starts += [(place, 0) for place in range(1, len(run)) if run[place].amount_paise == first_paise]
        for start, place in sorted(starts, key=lambda at: -min(len(run) - at[0], len(given) - at[1])):
            steps = range(min(len(run) - start, len(given) - place))
            if all(self._agree(run[start + step], given[place + step]) for step in steps):
                yield [(run[start + step], given[place + step]) for step in steps]

    def adjoins(self, run: Run) -> bool:
        """Whether the balances allow the given lines to come wholly after this run, or wholly before it."""
        follows = self._opening in self._ends or None in (self._opening, run[-1].balance_paise)
        precedes = self._closing in self._starts or None in (self._closing, run[0].balance_paise)
        return (self._may_follow and follows) or (
            self._may_precede and not run[0].has_days_start and precedes
        )

    def is_same(self, pairs: Sequence[Pair], overlap: Overlap, *, can_be_apart: bool) -> bool:
        if not can_be_apart or _shares_a_utr(pairs):
            return True
        if all(_is_alike(*pair) for pair in pairs):
            if self._is_a_splinter(pairs):
                return False
            if self._may_lead_or_follow(pairs):
                raise Undecidable(pairs[0][0])
            overlap.is_assumed = True
            return True
        has_one_wording = any(_words(ours.narration) == _words(theirs.narration) for ours, theirs in pairs)
        has_one_amount = len({abs(ours.amount_paise) for ours, _ in pairs}) == 1
        # Another format of the day would come with all that we hold of it, and not with a part that merely fits.
        is_a_part = len(pairs) < sum(map(len, self._runs)) or pairs[0][1] is not self._given[0]
        has_balances = None not in (self._opening, pairs[0][0].balance_paise)
        if is_a_part and has_balances and (has_one_wording or has_one_amount):
            return False
        if has_one_wording != has_one_amount or (is_a_part and has_balances):
            raise Undecidable(pairs[0][0])
        # Either one format tells of other money, or another format has several amounts that no chance would repeat.
        return not has_one_wording

    def _is_a_splinter(self, pairs: Sequence[Pair]) -> bool:
        """A new download that could follow on is no piece from the middle of an old one, as a second sweep looks."""
        first, last = pairs[0][0], pairs[-1][0]
        return (
            not self._is_imported
            and self._opening is not None
            and self._opening in self._ends
            and not any(map(_is_marked_alike, pairs))
            and any(
                first is line and before.file_id == line.file_id
                for run in self._runs
                for before, line in pairwise(run)
            )
            and not any(last is run[-1] for run in self._runs)
        )

    def pair_reordered(self, overlap: Overlap, unplaced: Sequence[Run]) -> None:
        """A later download may list the day in another order, and so with other balances."""
        stored, given = [line for run in unplaced for line in run], _unpaired(self._given, overlap.pairs, 1)
        pairs = [pair for pair in pair_whole_day(stored, given) if not self._are_two(*pair)]
        is_contained = len(pairs) == len(stored) or len(pairs) == len(self._given)
        steps = [(run[0].before_paise, run[-1].balance_paise) for run in self._runs]
        from_opening = _reached(self._opening, steps)
        to_closing = _reached(self._closing, [(end, start) for start, end in steps])
        for run in unplaced:
            ids = {line.id for line in run}
            if not (own := [pair for pair in pairs if pair[0].id in ids]):
                continue
            is_from_start = run[0].has_days_start and not self._may_follow
            has_same_start, has_same_end = (
                run[0].before_paise in from_opening,
                run[-1].balance_paise in to_closing,
            )
            is_level = has_same_start or has_same_end or None in (self._opening, run[0].balance_paise)
            can_be_apart = self.adjoins(run)
            if (can_be_apart and not is_level) or (run[0].id in self._apart and not _shares_a_utr(own)):
                is_same = False  # It plainly takes up where the stored lines leave off.
            elif _shares_a_utr(own) or (is_contained and (is_level or is_from_start) and not can_be_apart):
                is_same = True
            elif is_contained and len(stored) == len(given):
                is_same = is_level and self.is_same(own, overlap, can_be_apart=can_be_apart)
            elif any(_is_alike(*pair) for pair in own) and (
                is_contained if can_be_apart else has_same_start or is_from_start
            ):
                raise Undecidable(own[0][0])
            else:
                is_same = False
            overlap.pairs += own if is_same else []

    def _agree(self, stored: Seen, given: Seen) -> bool:
        return (
            stored.amount_paise == given.amount_paise
            and _may_equal(stored.balance_paise, given.balance_paise)
            and _may_equal(stored.utr, given.utr)
        )

    def _are_two(self, stored: Seen, given: Seen) -> bool:
        """The same words with other numbers in them, in files that need not meet."""
        if (stored.utr and stored.utr == given.utr) or (stored.has_days_start and not self._may_follow):
            return False
        narrations = _words(stored.narration), _words(given.narration)
        references = stored.reference or "", given.reference or ""
        ours, theirs = references if narrations[0] == narrations[1] else narrations
        return ours != theirs and re.sub(r"\d", "0", ours) == re.sub(r"\d", "0", theirs)


def _runs(stored: Run) -> Iterator[Run]:
    """A file's stored lines break where it had others that were known."""
    for _, lines in groupby(stored, key=lambda line: line.file_id):
        run: list[Seen] = []
        for line in lines:
            if run and not (
                _follows(run[-1], line) and (line.place is None or line.place - 1 == run[-1].place)
            ):
                yield run
                run = []
            run.append(line)
        yield run


def _reached(start: int | None, steps: Iterable[tuple[int | None, int | None]]) -> set[int]:
    """The balances that runs lead to from this one, which is among them."""
    onward = defaultdict(list)
    for before, after in steps:
        onward[before].append(after)
    reached, waiting = set[int](), [start]
    while waiting:
        if (balance := waiting.pop()) is not None:
            reached.add(balance)
            waiting += onward.pop(balance, [])
    return reached


def _unpaired(lines: Run, pairs: Iterable[Pair], side: int) -> Run:
    paired = {pair[side].id for pair in pairs}
    return [line for line in lines if line.id not in paired]


def _shares_a_utr(pairs: Iterable[Pair]) -> bool:
    return any(stored.utr and stored.utr == given.utr for stored, given in pairs)


def _is_alike(stored: Seen, given: Seen) -> bool:
    """One format may cut a narration short, or add to it."""
    shorter, longer = sorted((_words(stored.narration), _words(given.narration)), key=len)
    return shorter in longer


def _is_marked_alike(pair: Pair) -> bool:
    """By a UTR, or by words with a number in them."""
    return _shares_a_utr([pair]) or (_is_alike(*pair) and any(map(str.isdigit, pair[0].narration)))


def _numbers(line: Seen) -> list[str]:
    return sorted(re.findall(r"\d+", f"{line.narration} {line.reference or ''}"))


def _may_equal(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _words(narration: str) -> str:
    return "".join(filter(str.isalnum, discreet(narration).casefold()))
