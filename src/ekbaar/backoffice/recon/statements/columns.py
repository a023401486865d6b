"""Detecting the money columns: every interpretation is tried, and the one whose running balance adds up wins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ekbaar.backoffice.recon.statements.layout import FigureColumn, MoneyColumns, sign_of
from ekbaar.backoffice.recon.statements.mapping import AMOUNT_ROLES, DEBIT_OR_CREDIT, MONEY_ROLES, ColumnRole
from ekbaar.infra.files.amounts import find_decimal_mark, is_amount, is_blank_cell
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.rows import Row

_MAX_FIGURE_COLUMNS = 10
_MAX_SIDE_COLUMNS = 3

Hints = Sequence[ColumnRole | None]  # the role that each column's label suggests
Values = list[int | None]  # what each sample row has in a column, if it can be read


@dataclass(frozen=True, slots=True)
class Fit:
    """One interpretation of the money columns, and how well the sample supports it."""

    money: MoneyColumns
    links: int  # rows whose amount equals the change in the balance
    coverage: int  # rows with an amount; `links` cannot show that the oldest row's was missed
    agreement: int  # with the labels
    amounts: tuple[int | None, ...]

    @property
    def score(self) -> tuple[int, int, int]:
        return self.links, self.coverage if self.links else 0, self.agreement


class ColumnSample:
    """A sample of a table's dated rows, with the roles that the labels suggest and those that the user gave."""

    def __init__(self, rows: Sequence[Row], hints: Hints, given: Mapping[ColumnRole, int]) -> None:
        self._rows = rows
        self._hints = hints
        self._given = given
        self._values: dict[FigureColumn, Values] = {}
        figures = filter(self._holds_figures, range(len(hints)))
        self._figures = sorted(figures, key=lambda each: hints[each] not in MONEY_ROLES)[:_MAX_FIGURE_COLUMNS]
        self._sides = list(filter(self._holds_sides, range(len(hints))))[:_MAX_SIDE_COLUMNS]
        self._decimal_mark = find_decimal_mark(row.cell(column) for row in rows for column in self._figures)
        self._figures = [column for column in self._figures if not self._is_unused_amount(column)]

    def filled(self, column: int) -> list[str]:
        return [cell for row in self._rows if not is_blank_cell(cell := row.cell(column))]

    def fits(self, is_newest_first: bool | None) -> list[Fit]:
        """Best first. `is_newest_first` is what the dates show, if they do."""
        fits = self._fits((False, True) if is_newest_first is None else (is_newest_first,))
        if fits and not fits[0].links:  # The dates may be out of order. The balance checks will report that.
            return self._fits((False, True))
        return fits

    def _fits(self, orders: Sequence[bool]) -> list[Fit]:
        fits = [
            self._fit(MoneyColumns(figures, balance, self._decimal_mark), amounts, orders)
            for figures in self._amount_choices()
            for amounts in [self._amounts(figures)]
            for balance in self._balance_choices(figures)
        ]
        return sorted(filter(self._is_plausible, fits), key=lambda fit: fit.score, reverse=True)

    def check_directions(self, best: Fit, others: Sequence[Fit], row: int | None) -> None:
        """A debit taken for a credit is the one misreading that a balance can agree with."""
        fix = "Name the columns, as with --column debit=LABEL --column credit=LABEL."
        if any(self._agreement(figure) < 0 for figure in best.money.amounts if self._is_one_sided(figure)):
            cause = (
                "The balance rises with what is labelled a debit, or falls with what is labelled a credit."
            )
            raise BadFile(f"{cause} {fix}", row)
        if any(other.score == best.score and other.amounts != best.amounts for other in others):
            raise BadFile(f"Nothing shows which amounts are debits and which are credits. {fix}", row)

    def _holds_figures(self, column: int) -> bool:
        if column in self._given.values():
            return any(self._given.get(role) == column for role in MONEY_ROLES)
        cells = self.filled(column)
        if self._hints[column] in MONEY_ROLES:
            return len(cells) < 2 or any(map(is_amount, cells))
        return 2 * sum(map(is_amount, cells)) > len(cells)

    def _is_unused_amount(self, column: int) -> bool:
        """An empty amount column, such as for foreign currency, beside another that covers both directions."""
        if self._hints[column] is not ColumnRole.AMOUNT or any(self._read(FigureColumn(column))):
            return False
        return any(
            self._hints[other] is ColumnRole.AMOUNT
            and any(self._read(FigureColumn(other)))
            and (self._sides or self._shows_signs(other))
            for other in self._figures
        )

    def _holds_sides(self, column: int) -> bool:
        if column in (self._given.get(ColumnRole.SIDE), self._given.get(ColumnRole.BALANCE_SIDE)):
            return True
        cells = [cell for row in self._rows if (cell := row.cell(column))]
        if self._hints[column] is ColumnRole.SIDE:
            return not cells or any(map(sign_of, cells))
        if set(cells) <= {"-"}:  # how many banks write a blank
            return False
        return 2 * sum(sign_of(cell) is not None for cell in cells) > len(cells)

    def _for(self, role: ColumnRole, columns: list[int]) -> list[int]:
        if role in self._given:
            return [self._given[role]]
        return [column for column in columns if column not in self._given.values()]

    def _amount_choices(self) -> Iterator[tuple[FigureColumn, ...]]:
        given = self._given
        debits = [
            FigureColumn(column, sign)
            for column in self._for(ColumnRole.DEBIT, self._figures)
            for sign in ((-1, 1) if self._is_all_negative(column) else (-1,))
        ]
        credit_figures = [FigureColumn(column) for column in self._for(ColumnRole.CREDIT, self._figures)]
        if ColumnRole.AMOUNT not in given and ColumnRole.SIDE not in given:
            yield from ((d, c) for d in debits for c in credit_figures if d.column != c.column)
            if ColumnRole.CREDIT not in given:
                yield from ((debit,) for debit in debits if debit.sign < 0)
            if ColumnRole.CREDIT in given and ColumnRole.DEBIT not in given:
                yield (FigureColumn(given[ColumnRole.CREDIT]),)
        if given.keys().isdisjoint(DEBIT_OR_CREDIT):
            sides = self._for(ColumnRole.SIDE, self._sides)
            for column in self._for(ColumnRole.AMOUNT, self._figures):
                # Only the nearest: with the balance's side for its own, every debit could pass for a credit.
                sides.sort(key=lambda side: (abs(side - column), -side))
                yield from ((FigureColumn(column, side=side),) for side in sides[:1])
                if ColumnRole.SIDE not in given:
                    yield (FigureColumn(column),)
                if ColumnRole.SIDE not in given and ColumnRole.AMOUNT in given:
                    yield (FigureColumn(column, -1),)

    def _balance_choices(self, amounts: Sequence[FigureColumn]) -> Iterator[FigureColumn | None]:
        taken = {column for figure in amounts for column in (figure.column, figure.side)}
        # An overdraft may be printed with no sign, which can be detected only if the user names the debits.
        signs = (1, -1) if self._given.keys() & {*DEBIT_OR_CREDIT, ColumnRole.SIDE} else (1,)
        sides = [side for side in self._for(ColumnRole.BALANCE_SIDE, self._sides) if side not in taken]
        for column in self._for(ColumnRole.BALANCE, self._figures):
            if column not in taken:
                yield from (FigureColumn(column, side=side) for side in sides)
                if ColumnRole.BALANCE_SIDE not in self._given:
                    yield from (FigureColumn(column, sign) for sign in signs)
        if ColumnRole.BALANCE not in (*self._given, *(self._hints[column] for column in self._figures)):
            yield None

    def _read(self, figure: FigureColumn) -> Values:
        if figure not in self._values:
            self._values[figure] = values = []
            for row in self._rows:
                try:
                    values.append(figure.read(row, self._decimal_mark))
                except BadValue:
                    values.append(None)
        return self._values[figure]

    def _is_all_negative(self, column: int) -> bool:
        signs = {paise > 0 for paise in self._read(FigureColumn(column)) if paise}
        return signs == {False}

    def _amounts(self, figures: Sequence[FigureColumn]) -> tuple[int | None, ...]:
        if len(figures) == 1:
            return tuple(paise or None for paise in self._read(figures[0]))
        debits, credits_ = map(self._read, figures)
        return tuple(None if d and c else d or c or None for d, c in zip(debits, credits_, strict=True))

    def _fit(self, money: MoneyColumns, amounts: tuple[int | None, ...], orders: Sequence[bool]) -> Fit:
        links = 0
        agreement = sum(map(self._agreement, money.amounts))
        if len(money.amounts) == 1 and self._hints[money.amounts[0].column] in DEBIT_OR_CREDIT:
            agreement -= 1  # The opposite column may be empty only within the sample.
        elif len(money.amounts) == 2:  # Beside a debit and a credit, an amount is of something else.
            agreement -= any(self._hints[figure.column] is ColumnRole.AMOUNT for figure in money.amounts)
        if balance := money.balance:
            entries = list(zip(amounts, self._read(balance), strict=True))
            links = max(_links(entries[::-1] if is_reversed else entries) for is_reversed in orders)
            agreement += {ColumnRole.BALANCE: 4, None: 0}.get(self._hints[balance.column], -4)
            agreement += (balance.side is not None and balance.side > balance.column) - (balance.sign < 0)
        unsided = self._amounts([replace(figure, side=None) for figure in money.amounts])
        return Fit(money, links, sum(map(bool, unsided)), agreement, amounts)

    def _agreement(self, figure: FigureColumn) -> int:
        hint = self._hints[figure.column]
        if figure.side is not None:
            is_beside = abs(figure.side - figure.column) == 1
            return {ColumnRole.AMOUNT: 6, None: 1}.get(hint, -4) + is_beside
        if hint is ColumnRole.DEBIT:
            agrees = (figure.sign < 0) != self._is_all_negative(figure.column)
            return 4 if agrees else self._unless_sided(figure)
        if hint is ColumnRole.CREDIT:
            return 4 if figure.sign > 0 else self._unless_sided(figure)
        return {ColumnRole.AMOUNT: 3 + figure.sign, None: 0}.get(hint, -4)

    def _unless_sided(self, figure: FigureColumn) -> int:
        """Scores against the label, unless each cell says Dr or Cr itself, so that the column's sign is never used."""
        values = self._read(figure)
        return 3 if any(values) and values == self._read(replace(figure, sign=-figure.sign)) else -4

    def _is_one_sided(self, figure: FigureColumn) -> bool:
        is_labelled = self._hints[figure.column] in DEBIT_OR_CREDIT
        return is_labelled and figure.side is None and any(self._read(figure))

    def _is_plausible(self, fit: Fit) -> bool:
        figures, balance = fit.money.amounts, fit.money.balance
        if len(figures) == 1 and not self._shows_direction(figures[0], fit):
            return False
        # With no balance to go by, only labels can say where the money is.
        return fit.links > 0 or (
            all(self._hints[figure.column] in AMOUNT_ROLES for figure in figures)
            and (balance is None or self._hints[balance.column] is ColumnRole.BALANCE)
        )

    def _shows_direction(self, figure: FigureColumn, fit: Fit) -> bool:
        """A lone unsigned column reads as all debits or all credits, and no balance checks the oldest line."""
        hint = self._hints[figure.column]
        is_sided = figure.side is not None or hint in DEBIT_OR_CREDIT
        if is_sided or not self._rows or self._shows_signs(figure.column):
            return True
        has_unused_side = any(side not in fit.money.columns for side in self._sides)
        return fit.links > 0 and not has_unused_side and (figure.sign > 0 or hint is None)

    def _shows_signs(self, column: int) -> bool:
        pairs = zip(self._read(FigureColumn(column)), self._read(FigureColumn(column, -1)), strict=True)
        return any(paise and (paise < 0 or paise == negated) for paise, negated in pairs)


def _links(entries: Sequence[tuple[int | None, int | None]]) -> int:
    links, last_balance, moved = 0, None, 0
    for amount, balance in entries:
        moved += amount or 0
        if balance is not None:
            links += bool(moved) and last_balance is not None and last_balance + moved == balance
            last_balance, moved = balance, 0
    return links
