"""Decide which of a file's lines for one day are already stored. Pure functions.

A bank gives its lines no id, and amount plus balance is not unique: an account that is swept to zero repeats both. But
each file holds a contiguous segment of the day's lines, so two segments overlap at an end, or one contains the other,
or they are disjoint. Where the balances allow more than one of these, UTRs decide, then the day's opening and closing
balances, and then the narrations.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from msgspec import Struct

from ekbaar.backoffice.recon.importing.narrations import mask_narration


class FileLine(Struct, frozen=True, gc=False):
    """A line, as one file shows it."""

    id: int  # a stored line's id, or a given line's place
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


class DayBalances(Struct, frozen=True):
    """The day's opening and closing balances, where the statements of other days show them."""

    opening_paise: int | None = None
    closing_paise: int | None = None


_UNKNOWN = DayBalances()

Segment = Sequence[FileLine]
Pair = tuple[FileLine, FileLine]  # stored, given


class Undecidable(Exception):
    """Nothing shows whether the given lines are new, or are stored ones such as `stored`."""

    def __init__(self, stored: FileLine) -> None:
        self.stored = stored


@dataclass(slots=True)
class Overlap:
    pairs: list[Pair] = field(default_factory=list)
    is_assumed: bool = False  # Some of the paired lines may be new ones that only look the same.


def pair_whole_day(stored: Segment, given: Segment) -> list[Pair]:
    """Pair lines whatever their order and narration, using the strongest evidence first."""
    evidence: tuple[Callable[[FileLine], Hashable], ...] = (
        lambda line: line.utr and (line.utr, line.balance_paise),
        lambda line: line.utr,
        lambda line: (line.balance_paise, _normalize(line.narration)),
        lambda line: (_normalize(line.narration),),
        lambda line: None if line.balance_paise is None else (line.balance_paise,),
        lambda line: True,
    )
    pairs: list[Pair] = []
    for key_of in evidence:
        waiting: dict[Hashable, deque[FileLine]] = defaultdict(deque)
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
    stored: Segment,
    given: Segment,
    *,
    has_days_end: bool,
    is_imported: bool = False,
    balances: DayBalances = _UNKNOWN,
) -> Overlap:
    """`stored` is in each file's order. `is_imported` if the given file has come before. Raises `Undecidable`."""
    segments = list(_segments(stored))
    # Files mostly come in order. Their segments then count as one, unless that would leave a duplicate unpaired.
    if len(segments) > 1 and all(_follows(*each) for each in pairwise(stored)):
        pairs = _DayMatcher(given, [stored], has_days_end, is_imported, balances).place(stored, set()).pairs
        if not any(map(_shares_an_identifier, _pair_rest(pairs, stored, given))):
            segments = [stored]
    day = _DayMatcher(given, segments, has_days_end, is_imported, balances)
    overlap, unplaced = Overlap(), []
    taken: set[int] = set()
    for segment in segments:
        found = day.place(segment, taken)
        if not found.pairs or _is_coincidence(found.pairs, segment, given):
            unplaced.append(segment)
        else:
            overlap = Overlap(overlap.pairs + found.pairs, overlap.is_assumed or found.is_assumed)
            taken.update(line.id for _, line in found.pairs)
    if unplaced and len(taken) < len(given):
        day.pair_reordered(overlap, unplaced)
        day.require_unambiguous(overlap)
    return overlap


def _pair_rest(pairs: Sequence[Pair], segment: Segment, given: Segment) -> list[Pair]:
    return pair_whole_day(_unpaired(segment, pairs, 0), _unpaired(given, pairs, 1))


def _follows(before: FileLine, after: FileLine) -> bool:
    return _may_equal(before.balance_paise, after.before_paise)


def _is_coincidence(pairs: Sequence[Pair], segment: Segment, given: Segment) -> bool:
    """Whether the ends overlap only by chance: the rest of the segment is in the file too, in another order."""
    if not (rest := _unpaired(segment, pairs, 0)):
        return False
    others = [pair for pair in _pair_rest(pairs, segment, given) if _has_same_narration(*pair)]
    has_same_start = _may_equal(segment[0].before_paise, given[0].before_paise)
    return _shares_a_utr(others) or (has_same_start and len(others) == len(rest))


class _DayMatcher:
    def __init__(
        self,
        given: Segment,
        segments: Sequence[Segment],
        has_days_end: bool,
        is_imported: bool,
        balances: DayBalances,
    ) -> None:
        self._is_imported = is_imported
        self._given = given
        self._segments = segments
        self._may_follow, self._may_precede = not given[0].has_days_start, not has_days_end
        self._opening, self._closing = given[0].before_paise, given[-1].balance_paise
        self._days_opening = balances.opening_paise if self._may_follow else self._opening
        self._days_closing = balances.closing_paise if self._may_precede else self._closing
        # The first lines of segments that could overlap the file only by making a gap.
        self._apart: set[int] = set()
        self._ambiguous: list[Sequence[Pair]] = []
        # The balances at which a file could join on. A segment that ends at its opening balance is open at both ends.
        spans = self._spans = [(each[0].before_paise, each[-1].balance_paise) for each in segments]
        openings, closings = Counter(start for start, _ in spans), Counter(end for _, end in spans)
        loops = {start for start, end in spans if start == end}
        self._starts = set(openings - closings or openings) | loops
        self._ends = set(closings - openings or closings) | loops
        self._places: dict[int, list[int]] = defaultdict(list)
        for place, line in enumerate(given):
            self._places[line.amount_paise].append(place)

    def place(self, segment: Segment, taken: set[int]) -> Overlap:
        """Find where the segment overlaps the given lines that are not taken. Matching narrations are tried first."""
        overlap, can_be_apart = Overlap(), self.adjoins(segment)
        for must_be_alike in True, False:
            for pairs in self.alignments(segment):
                if not taken.isdisjoint(line.id for _, line in pairs):
                    continue
                if self._has_other_numbers(pairs, can_be_apart=can_be_apart):
                    self._ambiguous += [] if can_be_apart else [pairs]
                    continue
                if not _shares_a_utr(pairs):
                    if can_be_apart and self._makes_a_gap(segment, pairs):
                        self._apart.add(segment[0].id)
                        continue
                    if must_be_alike and not all(_has_same_narration(*pair) for pair in pairs):
                        continue
                if self.is_same(pairs, overlap, can_be_apart=can_be_apart):
                    overlap.pairs = pairs
                    return overlap
        return overlap

    def require_unambiguous(self, overlap: Overlap) -> None:
        """Lines that differ only in their digits are the same lines, unless a download between them is missing."""
        stored, given = ({pair[side].id for pair in overlap.pairs} for side in (0, 1))
        for pairs in self._ambiguous:
            if not any(ours.id in stored or theirs.id in given for ours, theirs in pairs):
                raise Undecidable(pairs[0][0])

    def _has_other_numbers(self, pairs: Sequence[Pair], *, can_be_apart: bool) -> bool:
        """The same numbers in another order, as in a date, differ only if the files could be consecutive."""
        return any(
            self._are_distinct(ours, theirs) and (can_be_apart or _numbers(ours) != _numbers(theirs))
            for ours, theirs in pairs
        )

    def _makes_a_gap(self, segment: Segment, pairs: Sequence[Pair]) -> bool:
        """Whether this overlap puts lines outside the day's balances, where treating them as consecutive would not."""
        start, end = segment[0].before_paise, segment[-1].balance_paise
        if None in (start, self._opening):
            return False
        opening, closing = self._days_opening, self._days_closing
        if opening is None and not any(map(_shares_an_identifier, pairs)):
            opening = self._spans[0][0]  # An account's first statement gives its opening balance.
        others = (line for each in self._segments if each is not segment for line in each)
        steps = [(line.before_paise, line.balance_paise) for line in others]
        steps_back = [(after, before) for before, after in steps]
        from_opening, to_closing = _reachable(opening, steps), _reachable(closing, steps_back)
        follows = self._may_follow and self._opening in self._ends & _reachable(end, steps)
        precedes = self._may_precede and self._closing in self._starts & _reachable(start, steps_back)
        if pairs[0][0] is segment[0]:
            is_early = follows and start == opening and self._opening not in from_opening
        else:
            is_early = precedes and self._opening == opening and start not in from_opening
        if pairs[-1][0] is segment[-1]:
            return is_early or (precedes and end == closing and self._closing not in to_closing)
        return is_early or (follows and self._closing == closing and end not in to_closing)

    def _may_lead_or_follow(self, pairs: Sequence[Pair]) -> bool:
        """Whether the file would add lines before all that are stored, and fits after them just as well."""
        first = self._segments[0][0]
        return (
            not self._is_imported
            and len(self._segments) == 1
            and pairs[0][0] is first
            and pairs[0][1] is not self._given[0]
            and self._may_follow
            and self._opening is not None
            and self._opening in self._ends
            and not self._opening == self._days_opening != first.before_paise
            and (first.has_days_start or not any(map(_shares_an_identifier, pairs)))
        )

    def alignments(self, segment: Segment) -> Iterator[list[Pair]]:
        """Each way to align the segment with the given lines so that all overlapping lines agree, longest first."""
        given, first_paise = self._given, self._given[0].amount_paise
        starts = [(0, place) for place in self._places.get(segment[0].amount_paise, ())]
        starts += [
            (place, 0) for place in range(1, len(segment)) if segment[place].amount_paise == first_paise
        ]
        for start, place in sorted(starts, key=lambda at: -min(len(segment) - at[0], len(given) - at[1])):
            steps = range(min(len(segment) - start, len(given) - place))
            if all(self._agree(segment[start + step], given[place + step]) for step in steps):
                yield [(segment[start + step], given[place + step]) for step in steps]

    def adjoins(self, segment: Segment) -> bool:
        """Whether the balances allow the given lines to come wholly after this segment, or wholly before it."""
        follows = self._opening in self._ends or None in (self._opening, segment[-1].balance_paise)
        precedes = self._closing in self._starts or None in (self._closing, segment[0].balance_paise)
        return (self._may_follow and follows) or (
            self._may_precede and not segment[0].has_days_start and precedes
        )

    def is_same(self, pairs: Sequence[Pair], overlap: Overlap, *, can_be_apart: bool) -> bool:
        if not can_be_apart or _shares_a_utr(pairs):
            return True
        if all(_has_same_narration(*pair) for pair in pairs):
            if self._is_inner_fragment(pairs):
                return False
            if self._may_lead_or_follow(pairs):
                raise Undecidable(pairs[0][0])
            overlap.is_assumed = True
            return True
        has_one_wording = any(
            _normalize(ours.narration) == _normalize(theirs.narration) for ours, theirs in pairs
        )
        has_one_amount = len({abs(ours.amount_paise) for ours, _ in pairs}) == 1
        # The same day in another format would hold all the stored lines, and not just a part that happens to fit.
        is_a_part = len(pairs) < sum(map(len, self._segments)) or pairs[0][1] is not self._given[0]
        has_balances = None not in (self._opening, pairs[0][0].balance_paise)
        if is_a_part and has_balances and (has_one_wording or has_one_amount):
            return False
        if has_one_wording != has_one_amount or (is_a_part and has_balances):
            raise Undecidable(pairs[0][0])
        # One format with other narrations is other money. Another format with several equal amounts is the same.
        return not has_one_wording

    def _is_inner_fragment(self, pairs: Sequence[Pair]) -> bool:
        """Whether the overlap lies inside an old file, while the new file could follow it, as a second sweep does."""
        first, last = pairs[0][0], pairs[-1][0]
        return (
            not self._is_imported
            and self._opening is not None
            and self._opening in self._ends
            and not any(map(_shares_an_identifier, pairs))
            and any(
                first is line and before.file_id == line.file_id
                for segment in self._segments
                for before, line in pairwise(segment)
            )
            and not any(last is segment[-1] for segment in self._segments)
        )

    def pair_reordered(self, overlap: Overlap, unplaced: Sequence[Segment]) -> None:
        """A later download may list the day in another order, and so with other balances."""
        stored = [line for segment in unplaced for line in segment]
        given = _unpaired(self._given, overlap.pairs, 1)
        pairs = [pair for pair in pair_whole_day(stored, given) if not self._are_distinct(*pair)]
        is_contained = len(pairs) == len(stored) or len(pairs) == len(self._given)
        from_opening = _reachable(self._opening, self._spans)
        to_closing = _reachable(self._closing, [(end, start) for start, end in self._spans])
        for segment in unplaced:
            ids = {line.id for line in segment}
            if not (own := [pair for pair in pairs if pair[0].id in ids]):
                continue
            is_from_start = segment[0].has_days_start and not self._may_follow
            has_same_start = segment[0].before_paise in from_opening
            has_same_end = segment[-1].balance_paise in to_closing
            is_level = has_same_start or has_same_end or None in (self._opening, segment[0].balance_paise)
            can_be_apart = self.adjoins(segment)
            if (can_be_apart and not is_level) or (segment[0].id in self._apart and not _shares_a_utr(own)):
                is_same = False  # It clearly continues from the stored lines.
            elif _shares_a_utr(own) or (is_contained and (is_level or is_from_start) and not can_be_apart):
                is_same = True
            elif is_contained and len(stored) == len(given):
                is_same = is_level and self.is_same(own, overlap, can_be_apart=can_be_apart)
            elif any(_has_same_narration(*pair) for pair in own) and (
                is_contained if can_be_apart else has_same_start or is_from_start
            ):
                raise Undecidable(own[0][0])
            else:
                is_same = False
            overlap.pairs += own if is_same else []

    def _agree(self, stored: FileLine, given: FileLine) -> bool:
        return (
            stored.amount_paise == given.amount_paise
            and _may_equal(stored.balance_paise, given.balance_paise)
            and _may_equal(stored.utr, given.utr)
        )

    def _are_distinct(self, stored: FileLine, given: FileLine) -> bool:
        """Whether these are two transactions: the same narration with other digits, in files that need not overlap."""
        if (stored.utr and stored.utr == given.utr) or (stored.has_days_start and not self._may_follow):
            return False
        narrations = _normalize(stored.narration), _normalize(given.narration)
        references = stored.reference or "", given.reference or ""
        ours, theirs = references if narrations[0] == narrations[1] else narrations
        return ours != theirs and re.sub(r"\d", "0", ours) == re.sub(r"\d", "0", theirs)


def _segments(stored: Segment) -> Iterator[Segment]:
    """Split stored lines by file, and again wherever a file's lines were skipped as already known."""
    for _, lines in groupby(stored, key=lambda line: line.file_id):
        segment: list[FileLine] = []
        for line in lines:
            if segment and not (
                _follows(segment[-1], line) and (line.place is None or line.place - 1 == segment[-1].place)
            ):
                yield segment
                segment = []
            segment.append(line)
        yield segment


def _reachable(start: int | None, steps: Iterable[tuple[int | None, int | None]]) -> set[int]:
    """The balances reachable from `start` through these steps, including `start`."""
    onward = defaultdict(list)
    for before, after in steps:
        onward[before].append(after)
    reached, waiting = set[int](), [start]
    while waiting:
        if (balance := waiting.pop()) is not None:
            reached.add(balance)
            waiting += onward.pop(balance, [])
    return reached


def _unpaired(lines: Segment, pairs: Iterable[Pair], side: int) -> Segment:
    paired = {pair[side].id for pair in pairs}
    return [line for line in lines if line.id not in paired]


def _shares_a_utr(pairs: Iterable[Pair]) -> bool:
    return any(stored.utr and stored.utr == given.utr for stored, given in pairs)


def _has_same_narration(stored: FileLine, given: FileLine) -> bool:
    """One format may truncate a narration, or add to it."""
    shorter, longer = sorted((_normalize(stored.narration), _normalize(given.narration)), key=len)
    return shorter in longer


def _shares_an_identifier(pair: Pair) -> bool:
    """Whether they share a UTR, or a narration with a number in it."""
    return _shares_a_utr([pair]) or (_has_same_narration(*pair) and any(map(str.isdigit, pair[0].narration)))


def _numbers(line: FileLine) -> list[str]:
    return sorted(re.findall(r"\d+", f"{line.narration} {line.reference or ''}"))


def _may_equal(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _normalize(narration: str) -> str:
    return "".join(filter(str.isalnum, mask_narration(narration).casefold()))
