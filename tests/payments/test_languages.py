from pathlib import Path
from string import Formatter

import pytest
from babel import Locale
from babel.messages.extract import DEFAULT_KEYWORDS, extract_from_dir
from babel.messages.frontend import parse_mapping_cfg
from babel.messages.pofile import read_po

from ekbaar.app.pay_page.labels import HEADINGS, METHOD_HINTS
from ekbaar.app.pay_page.screens import Stage
from ekbaar.core.methods import Method
from ekbaar.payments.buyer_messages import METHOD_NAMES
from ekbaar.payments.languages import LANGUAGE_NAMES, SOURCE_LANGUAGE

SOURCE = Path(__file__).parents[2] / "src"
LOCALES = SOURCE / "ekbaar/payments/locales"


@pytest.fixture(scope="module")
def messages_in_use():
    with (LOCALES / "babel.cfg").open() as file:
        methods, options = parse_mapping_cfg(file)
    return {
        message
        for _, _, message, _, _ in extract_from_dir(
            SOURCE, methods, options, DEFAULT_KEYWORDS | {"translatable": None}
        )
    }


@pytest.fixture(params=sorted(set(LANGUAGE_NAMES) - {SOURCE_LANGUAGE}))
def catalogue(request):
    with (LOCALES / f"{request.param}.po").open("rb") as file:
        return read_po(file)


def placeholders(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}


def test_a_catalogue_translates_every_message(catalogue, messages_in_use):
    assert messages_in_use - {each.id for each in catalogue if each.string and not each.fuzzy} == set()


def test_a_catalogue_keeps_no_message_that_is_not_in_use(catalogue, messages_in_use):
    assert {each.id for each in catalogue if each.id} | set(catalogue.obsolete) <= messages_in_use


def test_a_translation_has_the_placeholders_of_its_english(catalogue):
    assert [
        each.id for each in catalogue if each.id and placeholders(each.string) != placeholders(each.id)
    ] == []


def test_each_language_has_its_own_name_and_an_indian_locale_for_dates():
    assert LANGUAGE_NAMES.items() >= {"en": "English", "hi": "हिन्दी"}.items()
    for language in LANGUAGE_NAMES:
        assert Locale.parse(f"{language}_IN")


def test_every_stage_and_method_has_its_text():
    assert set(HEADINGS) == set(Stage)
    assert set(METHOD_NAMES) == set(METHOD_HINTS) == set(Method)
