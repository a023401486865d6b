"""A trailing slash leaves a hot route to Litestar's dispatch. So each request is sent both ways."""

import json

import pytest
from litestar import Litestar, Router, post
from litestar.params import FromQuery

from ekbaar.app.api import dispatch
from ekbaar.app.api.guard import guard
from ekbaar.infra.access.keys import Scope
from tests.market import bearer, cart, order


async def test_a_hot_route_gives_the_same_response_by_either_dispatch(market, monkeypatch, logs):
    direct = []
    monkeypatch.setattr(
        dispatch, "_respond", lambda *given, real=dispatch._respond: direct.append(1) or real(*given)
    )

    async def both_ways(path, body=None, query="", **options):
        direct.clear()
        replies = [await market.call("POST", path + end + query, body, **options) for end in ("", "/")]
        assert direct == [1]
        for reply in replies:
            reply.headers = {name.lower(): value for name, value in reply.headers.items()}
            del reply.headers["date"], reply.headers["x-request-id"]
        assert replies[0] == replies[1]
        return replies[0]

    _, reader = await market.stack.services.keys.create("test", "reports", [Scope.READ])
    checkout = (await both_ways("/checkouts", opened := cart())).body
    paying, body = f"/checkouts/{checkout['id']}/payments", {"method": "upi_qr", "amount_paise": 100_00}
    await market.post(paying, body, key="first")
    assert (await both_ways(paying, body, key="first")).headers["idempotent-replayed"] == "true"

    refusals = [
        await both_ways("/checkouts", opened | {"seller_orders": [order("wool", 5_00)]}),
        await both_ways("/checkouts", opened | {"colour": "red"}),
        await both_ways("/checkouts", data=json.dumps(opened)[:-1]),
        await both_ways("/checkouts", opened, **bearer("wrong")),
        await both_ways("/checkouts", opened, **bearer(reader)),
        await both_ways(paying, body, **bearer(reader)),
        await both_ways(paying, body | {"amount_paise": "10000"}),
        await both_ways(paying, body | {"method": "card"}, key="first"),
        await both_ways("/checkouts/chk_0/payments", body),
        await both_ways("/webhooks/razorpay", {}),
        await both_ways("/webhooks/nobody", {}),
    ]
    assert [each.status for each in refusals] == [409, 400, 400, 401, 403, 403, 400, 409, 404, 400, 404]
    assert (await both_ways("/checkouts", opened, "?colour=red")).body["field"] == "colour"
    assert (await both_ways("/checkouts", data=b"")).body["field"] == "body"

    monkeypatch.setattr(market.stack.services.checkouts, "open", None)
    assert (await both_ways("/checkouts", opened)).body["code"] == "internal_error"
    failures = [each for each in logs if each["log_level"] == "error"]
    assert [each["route"] for each in failures] == ["/v1/checkouts"] * 2
    logs.clear()


async def hook(*_) -> None: ...


async def dependency() -> None: ...


@pytest.mark.parametrize("layer", ["app", "router", "handler"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("guards", [hook]),
        ("middleware", [lambda app: app]),
        ("dependencies", {"anything": dependency}),
        ("before_request", hook),
        ("after_request", hook),
        ("after_response", hook),
    ],
)
def test_a_litestar_hook_that_a_hot_handler_would_skip_is_refused_at_start_up(layer, name, value):
    options = {"app": {"before_request": guard}, "router": {}, "handler": {}}
    options[layer][name] = value

    @post("/pay", hot=True, **options["handler"])
    async def pay() -> None: ...

    router = Router("/v1", route_handlers=[pay], **options["router"])
    with pytest.raises(TypeError, match=f"its {name} would not run"):
        dispatch.with_direct_dispatch(Litestar([router], logging_config=None, **options["app"]))


def test_a_handler_with_query_parameters_cannot_be_hot():
    @post("/search", hot=True)
    async def search(text: FromQuery[str]) -> None: ...

    with pytest.raises(TypeError, match="search takes query parameters"):
        dispatch.with_direct_dispatch(Litestar([search], logging_config=None))
