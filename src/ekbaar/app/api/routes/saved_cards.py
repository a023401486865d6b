"""The cards that a signed-in buyer has saved."""

from typing import Annotated

from litestar import delete, get
from litestar.params import FromPath, QueryParameter

from ekbaar.app.api.request import ApiRequest, needs
from ekbaar.infra.access.keys import Scope
from ekbaar.payments.saved_cards import SavedCardList

BuyerId = Annotated[
    str, QueryParameter(min_length=1, max_length=200, description="The `buyer.id` of their checkouts.")
]


@get("/saved-cards", opt=needs(Scope.READ))
async def list_saved_cards(request: ApiRequest, buyer_id: BuyerId) -> SavedCardList:
    """As the aggregators hold them now."""
    return await request.services.saved_cards.list_for_buyer(buyer_id)


@delete("/saved-cards/{card_id:str}", opt=needs(Scope.PAY))
async def delete_saved_card(request: ApiRequest, card_id: FromPath[str], buyer_id: BuyerId) -> None:
    """Delete it at its aggregator. One that is gone already, or is another buyer's, is not found."""
    await request.services.saved_cards.delete(buyer_id, card_id)
