import pytest

from tests.backoffice.month_end.office import Office


@pytest.fixture
async def office(open_market):
    """At the rates that Ekbaar comes with, early in a May."""
    office = Office(await open_market(taxed=True, only="razorpay"))
    office.year = await office.market.start_in_may()
    return office
