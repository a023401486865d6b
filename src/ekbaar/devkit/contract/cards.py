"""What a gateway promises if buyers can save cards on its page."""

from secrets import token_hex

import pytest
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.devkit.contract.shop import Shop, WithShop
from ekbaar.devkit.contract.stand_ins import SavedCardStandIn
from ekbaar.devkit.contract.wiring import Fault
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.interface.gateway import CardVault

CardShop = Shop[SavedCardStandIn]


def _vault(shop: CardShop) -> CardVault:
    assert shop.connector.cards is not None
    return shop.connector.cards


async def _customer_with_card(shop: CardShop) -> str:
    customer_id = await _vault(shop).create_customer(token_hex(16))
    attempt = replace(shop.attempt(Method.CARD), customer_id=customer_id)
    handover = await shop.connector.create_next_action(attempt, await shop.connector.create_order(attempt))
    await shop.stand_in.pay_and_save_card(shop.reference, handover.fields)
    return customer_id


class SavedCardContract(WithShop[SavedCardStandIn]):
    async def test_a_saved_card_is_listed_for_its_customer_alone(self, shop: CardShop) -> None:
        (card,) = await _vault(shop).list_cards(await _customer_with_card(shop))
        assert (card.is_usable, len(card.last4 or "")) == (True, 4)
        assert await _vault(shop).list_cards(await _vault(shop).create_customer(token_hex(16))) == []

    async def test_a_deleted_card_is_no_longer_listed(self, shop: CardShop) -> None:
        customer_id = await _customer_with_card(shop)
        (card,) = await _vault(shop).list_cards(customer_id)
        await _vault(shop).delete_card(customer_id, card.id)
        assert await _vault(shop).list_cards(customer_id) == []

    async def test_two_guests_never_share_a_customer(self, shop: CardShop) -> None:
        first, second = (_vault(shop).customer_of_guest(shop.reference + each) for each in "ab")
        assert first is None or first != second

    @pytest.mark.parametrize("fault", ["http_500", "garbled"])
    async def test_a_list_that_fails_never_looks_like_no_cards(self, shop: CardShop, fault: Fault) -> None:
        customer_id = await _customer_with_card(shop)
        shop.wiring.break_all(fault)
        with pytest.raises(OutcomeUnknown):
            await _vault(shop).list_cards(customer_id)
