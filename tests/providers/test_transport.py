import asyncio

import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer

from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.toolkit.transport import Endpoint, Transport

FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("headers", "sent"),
    [({}, "application/json"), ({"Content-Type": FORM}, FORM), ({"content-type": FORM}, FORM)],
)
async def test_a_text_body_is_json_unless_the_caller_says_otherwise(stub, http, limiter, headers, sent):
    stub.on("POST /pay", {})
    await Transport(http, stub.url, 5, limiter).call(
        Endpoint.ORDER, "POST", "/pay", headers=headers, body="a=1"
    )
    assert stub.calls[0].headers["content-type"] == sent


@pytest.mark.parametrize(("given", "seconds"), [({}, 0.05), ({"timeout_seconds": 0.1}, 0.1)])
async def test_a_form_has_the_usual_timeout_unless_another_is_given(http, limiter, given, seconds):
    async with RawTestServer(lambda _: asyncio.Event().wait(), host="127.0.0.1") as server:
        transport = Transport(http, f"http://127.0.0.1:{server.port}", 0.05, limiter)
        form = aiohttp.FormData({"a": "1"})
        with pytest.raises(OutcomeUnknown, match=f"no reply in {seconds} s"):
            async with asyncio.timeout(5):
                await transport.call(Endpoint.ORDER, "POST", "/", headers={}, body=form, **given)
