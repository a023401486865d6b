"""Tampering with one field of a deduction's line. All of its lines are in one array column."""

from ekbaar.tax.deductions import DeductionLine


def set_deduction_lines(head, field, value, where="true"):
    """An UPDATE. `value` is SQL, and may name the levy's fields."""
    fields = [
        f"CASE head WHEN '{head}' THEN {value} ELSE {name} END" if name == field else name
        for name in DeductionLine.__struct_fields__
    ]
    changed = f"SELECT ROW({', '.join(fields)})::levy FROM unnest(levies)"
    has_one = f"'{head}' IN (SELECT head FROM unnest(levies))"
    return f"UPDATE assessments SET levies = ARRAY({changed}) WHERE {has_one} AND {where}"
