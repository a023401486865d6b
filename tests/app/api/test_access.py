import re
from pathlib import Path

import msgspec
from litestar.routes import HTTPRoute

from ekbaar.app.api.app import create_app
from ekbaar.app.api.schema.examples import EXAMPLES
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.operators import Operators, Role
from tests.market import bearer

RELEASED_NAMES = Path(__file__).with_name("released_names.txt").read_text()


async def openapi(market):
    async with market.session.get(f"{market.addresses.api_url}/schema/openapi.json") as response:
        return await response.json(content_type=None)


async def test_every_route_needs_a_key_with_its_scope(market):
    keys = market.stack.services.keys
    only = {scope: (await keys.create("test", "test", [scope]))[1] for scope in Scope}
    operators = {role: await market.operator(role, role) for role in Role}
    revoked, revoked_secret = await keys.create("test", "test", [Scope.ADMIN])
    await keys.revoke("test", revoked.id)

    async def status(method, path, authorization):
        url = market.addresses.api_url + re.sub(r"{[^}]*}", "x", path)
        headers = {"Authorization": authorization} if authorization else {}
        async with market.session.request(method, url, headers=headers) as response:
            return response.status

    public = set()
    for route in create_app().routes:
        assert isinstance(route, HTTPRoute)
        for method, (handler, _) in route.route_handler_map.items():
            if method == "OPTIONS":
                assert await status(method, route.path, None) == 204, route.path
                continue
            needed, role = handler.opt["scope"], handler.opt["role"]
            if needed is None and role is None:
                public.add(re.match(r"(/v1)?/\w+", route.path)[0])
                continue
            for bad in (
                None,
                "Bearer",
                "Bearer ek_wrong",
                f"Bearer {revoked_secret}",
                f"Basic {only[Scope.ADMIN]}",
            ):
                assert await status(method, route.path, bad) == 401, (method, route.path, bad)
            if route.path.endswith("/document"):  # It also takes its seller's key, and has tests of its own.
                needed, role = Scope.ADMIN, Role.FINANCE
            for scope, secret in only.items():
                is_refused = await status(method, route.path, f"Bearer {secret}") in (401, 403)
                assert is_refused == (not needed or scope not in (needed, Scope.ADMIN)), (route.path, scope)
            for their_role, secret in operators.items():
                is_refused = await status(method, route.path, f"Bearer {secret}") in (401, 403)
                may = their_role.includes(role) if role else needed is Scope.READ
                assert is_refused != may, (method, route.path, their_role)
            assert needed != Scope.READ or method == "GET"
    assert public == {
        "/v1/webhooks",
        "/schema",
        "/docs",
        "/pay",
        "/v1/checkouts",
    }  # the last by its own token


async def status_with(market, secret):
    return (await market.call("GET", "/routes", **bearer(secret))).status


async def test_a_key_in_use_is_refused_as_soon_as_another_process_has_revoked_it(market):
    elsewhere = ApiKeys(market.database, Runtime())
    key, secret = await elsewhere.create("test", "test", [Scope.READ])
    assert await status_with(market, secret) == 200
    await elsewhere.revoke("test", key.id)
    assert await status_with(market, secret) == 401


async def test_an_operators_key_in_use_is_refused_as_soon_as_they_are_disabled(market):
    secret = await market.operator("asha", "support")
    assert await status_with(market, secret) == 200
    await Operators(market.database, Runtime()).disable("test", "asha")
    assert await status_with(market, secret) == 401


async def test_keys_and_pans_are_not_stored_as_given(market):
    stored = str([await market.sql(f"TABLE {name}") for name in ("api_keys", "sellers", "pans", "trail")])
    assert market.addresses.api_key.removeprefix("ek_") not in stored
    assert "ZZZCZ9999Z" not in stored
    assert (await market.get("/sellers/silks"))["pan"] == "XXXXXX999Z"


async def test_openapi_describes_each_call_with_an_example_that_is_valid(market):
    document = await openapi(market)
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert all(operation["description"] and "4XX" in operation["responses"] for operation in operations)
    for status in ("429", "503"):
        assert all("Retry-After" in operation["responses"][status]["headers"] for operation in operations)
    contents = [each["requestBody"]["content"] for each in operations if "requestBody" in each]
    bodies = [each["application/json"] for each in contents if "application/json" in each]
    assert len(bodies) >= len(EXAMPLES)
    assert all(body["example"] for body in bodies)
    for shape, example in EXAMPLES.items():
        msgspec.convert(example, shape)
    named = set(re.findall(r"#/components/schemas/([^']+)'", str(document)))
    assert named <= document["components"]["schemas"].keys()
    assert document["paths"]["/v1/payments/{payment_id}/refunds"]["post"]["security"] == [{"key": ["refund"]}]


async def test_openapi_keeps_every_released_name_and_names_no_new_schema_after_a_module(market):
    """Generated clients use these names."""
    operation_ids, schemas = (set(part.split()) for part in RELEASED_NAMES.split("\n\n"))
    document = await openapi(market)
    assert operation_ids <= {
        each["operationId"] for path in document["paths"].values() for each in path.values()
    }
    assert schemas <= document["components"]["schemas"].keys()
    assert [name for name in document["components"]["schemas"].keys() - schemas if not name.isalnum()] == []


async def test_openapi_describes_the_files_that_calls_take_and_give(market):
    document = await openapi(market)
    paths = document["paths"]
    for path in ("/v1/recon/files", "/v1/moving-in", "/v1/disputes/{dispute_id}/evidence"):
        assert paths[path]["post"]["requestBody"]["required"]
    for path, address in {
        "/v1/moving-in/template": "/v1/moving-in/template",
        "/v1/reports/{name}": "/v1/reports/seller-balances?format=xlsx",
    }.items():
        url = market.addresses.api_url + address
        async with market.session.get(
            url, raise_for_status=True, **bearer(market.addresses.api_key)
        ) as reply:
            assert reply.content_type in paths[path]["get"]["responses"]["200"]["content"]
    assert r"\Z" not in str(document)  # Only Python's patterns have it.
