"""Buyers' phone numbers: an Indian one as its ten digits, and any other in E.164 form."""

import re

import phonenumbers
from phonenumbers import PhoneNumberFormat, PhoneNumberType

_INDIA = 91
_PLAIN_INDIAN = re.compile(r"(?:\+91|0091|91)?0?([0-9]{10})")
_SPACING = re.compile(r"[\s()-]")
# Where the two cannot be told apart, as in the United States, a number is of the second type.
_MOBILE = (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE_OR_MOBILE)


def parse_phone(text: str) -> str | None:
    """None unless it is an Indian number, or a foreign mobile with its country's code."""
    compact = _SPACING.sub("", text)
    if indian := _PLAIN_INDIAN.fullmatch(compact):
        return indian[1]
    if not re.fullmatch(r"(\+|00)[0-9]+", compact):
        return None
    try:
        number = phonenumbers.parse(compact, "IN")
    except phonenumbers.NumberParseException:
        return None
    if number.country_code == _INDIA:
        return digits if len(digits := str(number.national_number)) == 10 else None
    is_mobile = phonenumbers.number_type(number) in _MOBILE
    return phonenumbers.format_number(number, PhoneNumberFormat.E164) if is_mobile else None
