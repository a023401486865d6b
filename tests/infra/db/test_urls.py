from urllib.parse import urlsplit

import pytest

from ekbaar.infra.db.pool import DatabaseUnavailable, open_database
from ekbaar.infra.db.urls import InvalidUrl, url_for_each_host


@pytest.mark.parametrize(
    ("given", "each"),
    [
        (
            "u:p,w%40@a,b:6432/d?sslmode=require",
            ["u:p,w%40@a/d?sslmode=require", "u:p,w%40@b:6432/d?sslmode=require"],
        ),
        ("u@[::1]:1,[::1]/d", ["u@[::1]:1/d", "u@[::1]/d"]),
        ("u@a,b/d?port=6432", ["u@a:6432/d", "u@b:6432/d"]),
        ("u@/d?host=a,::1&port=1,2", ["u@a:1/d", "u@[::1]:2/d"]),
        ("/d?host=/run/postgresql&user=u@x", ["%2Frun%2Fpostgresql/d?user=u@x"]),
        ("u@a/d?connect_timeout=5", ["u@a/d"]),
        ("/d?port=1", ["/d?port=1"]),
    ],
)
def test_each_host_of_a_url_gets_its_own_port_and_all_the_rest(given, each):
    assert url_for_each_host(f"postgres://{given}") == [f"postgres://{url}" for url in each]


@pytest.mark.parametrize(
    "given",
    [
        *(f"postgresql://u:sec{mark}ret@a/d" for mark in "@/?#[]"),
        "postgresql://u:secret@a:99999/d",
        "postgresql://u:secret@a,b/d?port=1,2,3",
        "postgresql+asyncpg://u:secret@a/d",
        "host=a password=secret",
    ],
)
def test_a_url_that_would_be_misread_is_refused_without_its_password(given):
    with pytest.raises(InvalidUrl) as error:
        url_for_each_host(given)
    assert "sec" not in str(error.value)


@pytest.mark.parametrize("option", ["sslmode", "no_such_option"])
async def test_an_option_that_cannot_be_used_is_named(database_url, option):
    async with open_database(f"{database_url}{'&' if '?' in database_url else '?'}{option}=x") as database:
        with pytest.raises(InvalidUrl, match=option):
            await database.ping()


async def test_the_log_says_once_why_no_host_can_be_used(database_url, logs):
    async with open_database(database_url.replace(urlsplit(database_url).password, "mistaken")) as database:
        for _ in range(2):
            with pytest.raises(DatabaseUnavailable):
                await database.ping()
    (entry,) = logs
    assert "password authentication failed" in entry["reasons"][0]
    assert "mistaken" not in str(entry)
