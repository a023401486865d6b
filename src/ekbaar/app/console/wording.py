"""Errors, cases and notes are written once, in the terms of the API and the command line. This rewords them for a page.

Only our own terms are replaced, since these texts also quote ids, narrations and file names. A test puts every message
in the source through it.
"""

import re

# Commands, flags and routes, as what an operator does in the console.
_ADVICE = {
    r"Run `ekbaar audit`": "Have an engineer run the audit",
    r"run `ekbaar audit --rebuild-balances`": "have an engineer rebuild the balances",
    r"`ekbaar audit`": "the audit",
    r"run `ekbaar recovery begin[^`]*`": "have an engineer begin a recovery",
    r"See `ekbaar recovery status`": "The open cases say what it waits for",
    r"`ekbaar recovery status` says": "The open cases say",
    r"See `ekbaar payouts resume`": "Finance can resume them from Payouts",
    r"Use `ekbaar recon import`": "Have an engineer import it",
    r"`ekbaar move-in --template`": "the template",
    r"Ask for a new one: `ekbaar operators invite NAME`": "Ask whoever invited you for a new one",
    r", as with(?: --column \w+=LABEL)+": "",
    r"--column date=LABEL": "its column of dates",
    r"with --date-order dmy, mdy or ymd": "of day, month and year",
    r": POST /v1/refunds/\S+/assign": ", from the refund's page",
    r"Read it at /v1/inbox/": "Have an engineer read ",
    r"give a reason as `despite`": "say why",
    r"send this again with that id as `in_addition_to`": "ask again, and say that it is in addition to that one",
    r"set leave_unknown": "say so on the form",
}
_SETTINGS = (
    r"(?:payout_)?providers\.[\w-]+(?:\.key_id and key_secret)?|company\.tcs_gstins|payout_providers|bank_accounts"
    r"|response_columns|response_statuses|return_url_schemes|home_state"
)
_FIELDS = (
    r"(?:amount|taxable|exempt|discount|store_credit|liability|debit|credit|marketplace|max|minimum)_paise"
    r"|(?:commission|reserve|gst)_bps|(?:order|seller|from_event)_id|enrolment_number|name_override|operator_taxed"
)
_TERM = re.compile(
    rf"`(?P<quoted>[a-z_]+)`|(?<![\w.:/-])(?:(?P<setting>{_SETTINGS})|(?P<field>{_FIELDS}))(?![\w/-]|\.\w)"
)


def for_operators(text: str) -> str:
    for pattern, words in _ADVICE.items():
        text = re.sub(pattern, words, text)
    return _TERM.sub(_in_words, text)


def _in_words(term: re.Match[str]) -> str:
    name = term[term.lastgroup or 0].removesuffix("_paise").removesuffix("_bps")
    words = name.replace("_", " ").replace(".", ": ")
    return words if term.lastgroup == "field" else f"“{words.capitalize()}”"
