"""A dev stack's links sign operators in. A production server has no route for them."""

import aiohttp
import pytest
from msgspec.structs import replace

from ekbaar.app.api.server import listen, serving
from ekbaar.app.console.app import create_console
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import HOST, DevFolder
from ekbaar.devkit.stack.logins import console_link
from ekbaar.devkit.stack.running import running_stack
from tests.operators import hash_cheaply


@pytest.fixture
async def stack(database_url, tmp_path, monkeypatch):
    hash_cheaply(monkeypatch)
    async with running_stack(DevFolder(tmp_path), database_url, Settings(), with_logins=True) as stack:
        yield stack


async def browse(url):
    """In a new browser: the status, the path that it ends at, and the page."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        response = await browser.get(url)
        return response.status, response.url.path, await response.text()


async def test_a_link_signs_its_operator_in_and_a_wrong_token_does_not(stack):
    status, path, html = await browse(console_link(stack.addresses, "checker", "/console/cases"))
    assert (status, path, "checker" in html) == (200, "/console/cases", True)
    assert (await browse(console_link(stack.addresses) + "0"))[0] == 404
    assert "This is a dev stack" in (await browse(f"{stack.addresses.api_url}/console/sign-in"))[2]


async def test_the_production_server_has_no_route_for_links_even_on_a_dev_stacks_database(stack):
    assert [route.path for route in create_console().routes if "/dev" in route.path] == []
    with listen(HOST, 0) as listener:
        production = replace(stack.addresses, api_url=f"http://{HOST}:{listener.getsockname()[1]}")
        async with serving(stack.services, listener):
            assert (await browse(console_link(production)))[0] == 404
            assert "dev stack" not in (await browse(f"{production.api_url}/console/sign-in"))[2]
