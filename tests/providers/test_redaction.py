import pytest

from ekbaar.providers.redaction import redact_contacts


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (b"email=a%40b.in&Phone=9845067123&amount=1.10", b"email=(hidden)&Phone=(hidden)&amount=1.10"),
        (b"buyer%5Bphone%5D=9845067123&id=9845067124", b"buyer%5Bphone%5D=(hidden)&id=9845067124"),
        (b"field3=Paid+by+x%40okbank&n=a%20b", b"field3=Paid+by+(hidden)&n=a%20b"),
        (b"data=%7B%22phone%22%3A9845067123%7D", b"data=%7B%22phone%22%3A%22(hidden)%22%7D"),
        (b"phone=&method=phone&flag", b"phone=&method=phone&flag"),
        (b' {"url":"/a?x=1&phone=2"}', b' {"url":"/a?x=1&phone=2"}'),
    ],
)
def test_a_form_loses_its_contacts_and_nothing_else(sent, kept):
    assert redact_contacts(sent) == kept
