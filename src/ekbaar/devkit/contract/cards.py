"""What a gateway promises if buyers can save cards on its page."""

from secrets import token_hex

import pytest
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.devkit.contract.drivers import GatewayDriver, GatewayFixtures
from ekbaar.devkit.contract.fakes import SavedCardFake
from ekbaar.devkit.contract.harness import Fault
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.interface.gateway import CardVault

Driver = GatewayDriver[SavedCardFake]


def _vault(driver: Driver) -> CardVault:
    assert driver.connector.cards is not None
    return driver.connector.cards


async def _customer_with_card(driver: Driver) -> str:
    customer_id = await _vault(driver).create_customer(token_hex(16))
    attempt = replace(driver.attempt(Method.CARD), customer_id=customer_id)
    order = await driver.connector.create_order(attempt)
    next_action = await driver.connector.create_next_action(attempt, order)
    await driver.fake.pay_and_save_card(driver.reference, next_action.fields)
    return customer_id


class SavedCardContract(GatewayFixtures[SavedCardFake]):
    async def test_a_saved_card_is_listed_for_its_customer_alone(self, driver: Driver) -> None:
        (card,) = await _vault(driver).list_cards(await _customer_with_card(driver))
        assert (card.is_usable, len(card.last4 or "")) == (True, 4)
        assert await _vault(driver).list_cards(await _vault(driver).create_customer(token_hex(16))) == []

    async def test_a_deleted_card_is_no_longer_listed(self, driver: Driver) -> None:
        customer_id = await _customer_with_card(driver)
        (card,) = await _vault(driver).list_cards(customer_id)
        await _vault(driver).delete_card(customer_id, card.id)
        assert await _vault(driver).list_cards(customer_id) == []

    async def test_two_guests_never_share_a_customer(self, driver: Driver) -> None:
        first, second = (_vault(driver).customer_of_guest(driver.reference + each) for each in "ab")
        assert first is None or first != second

    @pytest.mark.parametrize("fault", ["http_500", "garbled"])
    async def test_a_list_that_fails_never_looks_like_no_cards(self, driver: Driver, fault: Fault) -> None:
        customer_id = await _customer_with_card(driver)
        driver.harness.fail_all(fault)
        with pytest.raises(OutcomeUnknown):
            await _vault(driver).list_cards(customer_id)
