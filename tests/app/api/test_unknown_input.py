"""These walk the application's own routes, so a new one is covered by itself."""

import re
from typing import get_origin, get_type_hints

import msgspec.inspect
import pytest

from ekbaar.app.api.app import create_app
from ekbaar.app.api.schema.examples import EXAMPLES
from ekbaar.app.api.signatures import signature_of
from ekbaar.core.paging import Page
from tests.app.api.test_access import openapi
from tests.market import bearer, order

HANDLERS = [
    (method, route.path_format, handler)
    for route in create_app().routes
    for handler in route.route_handlers
    for method in handler.http_methods
    if method != "OPTIONS"
]


@pytest.fixture
async def calls(market):
    """Every call that takes a key, with one that may make it. That of a report is made for each report."""
    operator = bearer(await market.operator("asha", "admin"))
    reports = [f"/reports/{each['name']}" for each in (await market.get("/reports"))["items"]]
    return [
        (method, address, handler, {} if handler.opt["scope"] else operator)
        for method, path, handler in HANDLERS
        if handler.opt["scope"] or handler.opt["role"]
        for address in (
            reports if path == "/v1/reports/{name}" else [re.sub(r"{[^}]*}", "x", path.removeprefix("/v1"))]
        )
    ]


def example_for(handler):
    body = signature_of(handler).body
    return EXAMPLES[body] if body else {}


def returns_page(handler):
    return get_origin(get_type_hints(handler.fn)["return"]) is Page


def status_and_field(reply):
    return reply.status, isinstance(reply.body, dict) and reply.body.get("field")


async def test_every_call_refuses_an_unknown_parameter_and_an_unknown_field(market, calls):
    await market.wait()
    before, faults = await market.table_hashes(), {}
    for method, path, handler, key in calls:
        example = example_for(handler)
        for query in ("colour=red", "colour"):
            faults[method, path, query] = status_and_field(
                await market.call(method, f"{path}?{query}", example, **key)
            )
        if not handler.opt.get("takes"):  # Its body is a file.
            reply = await market.call(method, path, example | {"colour": "red"}, **key)
            faults[method, path, "body"] = status_and_field(reply)
    assert len(faults) > 200
    assert {call: fault for call, fault in faults.items() if fault != (400, "colour")} == {}
    assert await market.table_hashes() == before


def test_no_object_at_any_depth_of_a_body_takes_unknown_fields():
    def objects(part):
        if isinstance(part, msgspec.inspect.StructType):
            yield part
        if isinstance(part, msgspec.inspect.Type | msgspec.inspect.Field):
            part = msgspec.structs.astuple(part)
        for each in part if isinstance(part, tuple) else ():
            yield from objects(each)

    shapes = [
        body for _, path, each in HANDLERS if path.startswith("/v1") and (body := signature_of(each).body)
    ]
    found = list(objects(msgspec.inspect.multi_type_info(shapes)))
    assert len(found) > len(shapes)
    assert [each.cls for each in found if not each.forbid_unknown_fields] == []


async def test_every_parameter_that_is_described_is_taken(market):
    operator = bearer(await market.operator("asha", "admin"))
    for path, operations in (await openapi(market))["paths"].items():
        for method, operation in operations.items():
            key = operator if operation["security"] and "key" not in operation["security"][0] else {}
            address = re.sub(r"{[^}]*}", "x", path.removeprefix("/v1"))
            for name in [each["name"] for each in operation.get("parameters", []) if each["in"] == "query"]:
                reply = await market.call(method, f"{address}?{name}=-&colour=red", **key)
                assert status_and_field(reply) == (400, "colour") or path == "/v1/reports/{name}", (
                    path,
                    name,
                )


async def test_an_error_lists_the_known_parameters_and_none_may_be_repeated(market):
    problem = await market.refused("GET", "/checkouts?orderid=OD-1")
    assert (
        problem["detail"]
        == "orderid: is not a parameter of this call, which takes order_id, seller_id, status, from, to, cursor, limit"
    )
    for path, name in (
        ("/cases?status=open&status=closed", "status"),
        ("/reports/morning?day=1&day=2", "day"),
    ):
        assert (await market.refused("GET", path))["detail"] == f"{name}: is given twice"
    problem = await market.refused("POST", "/recon/files?column=date=Day&column=debit=Out", data=b"?")
    assert problem["code"] == "bad_file"
    assert len((await market.refused("GET", f"/routes?%00{'x' * 5000}"))["field"]) <= 200


async def test_a_call_that_takes_no_body_takes_an_empty_one_and_no_other(market):
    for data in (None, b"{}", b" {\n} ", b"null", b"\n"):
        checkout = await market.checkout()
        assert (await market.post(f"/checkouts/{checkout['id']}/cancel", data=data))["status"] == "CANCELLED"
    checkout = await market.checkout()
    for data in (b"[]", b"dry_run=true", b"true"):
        assert (await market.refused("POST", f"/checkouts/{checkout['id']}/cancel", data=data))[
            "field"
        ] == "body"


async def test_every_list_takes_a_limit_and_a_cursor(market, calls):
    payment = await market.paid(order("silks", 100_00), order("wool", 50_00))
    queries = {"/ledger/journals": f"checkout_id={payment['checkout_id']}&"}
    paged = set()
    for _, path, handler, key in calls:
        if "/x" not in path and returns_page(handler):
            address = f"{path}?{queries.get(path, '')}"
            whole = (await market.call_ok("GET", address, **key))["items"]
            page = await market.call_ok("GET", f"{address}limit=1", **key)
            assert page["items"] == whole[:1], path
            if whole[1:]:
                page = await market.call_ok("GET", f"{address}limit=1&cursor={page['next_cursor']}", **key)
                assert page["items"] == whole[1:2], path
                paged.add(path)
    assert paged >= {"/routes", "/tax/rates", "/reports", "/ledger/journals"}
    assert (await market.refused("GET", "/routes?cursor=x"))["field"] == "cursor"


async def test_what_buyers_and_aggregators_add_to_an_address_is_ignored(market):
    payment = await market.pay()
    pay_url = (await market.checkout(return_url="https://shop.test/done"))["pay_url"]
    async with market.session.get(f"{pay_url}?utm_source=sms&fbclid=1&fbclid=2") as page:
        assert page.status == 200
    async with market.session.post(
        f"{pay_url}/back?order_id=1", data={"razorpay_signature": "x"}, allow_redirects=False
    ) as back:
        assert back.status == 303
    async with market.session.get(f"{market.addresses.api_url}/console/sign-in?utm_source=mail") as page:
        assert page.status == 200
    reply = await market.call("POST", f"/webhooks/{payment['provider']}?source=dashboard", {"new": 1})
    assert reply.body["code"] == "bad_signature"
