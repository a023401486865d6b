"""What a gateway promises if its aggregator tells of disputes."""

from contextlib import suppress
from typing import get_args

import pytest

from ekbaar.core.methods import Method
from ekbaar.devkit.contract.shop import AMOUNT_PAISE, Shop, WithShop
from ekbaar.devkit.contract.stand_ins import DisputeStandIn, DisputeStatus
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected
from ekbaar.providers.interface.gateway import DisputeState, DisputeUpdate, Evidence, EvidenceKind
from ekbaar.providers.toolkit.transport import Endpoint

DisputedShop = Shop[DisputeStandIn]

_EVIDENCE = [
    Evidence(kind=kind, filename=f"{kind}.pdf", content_type="application/pdf", content=b"%PDF-1.4")
    for kind in get_args(EvidenceKind)
]


async def _disputed(shop: DisputedShop, status: DisputeStatus, amount_paise: int | None = None) -> str:
    await shop.sell(Method.CARD if Method.CARD in shop.plugin.methods else None)
    return await shop.stand_in.dispute(shop.reference, status, amount_paise)


async def _read(shop: DisputedShop, dispute_id: str) -> DisputeUpdate:
    (dispute,) = (await shop.connector.check_dispute(shop.order_id, dispute_id)).disputes
    return dispute


class DisputeContract(WithShop[DisputeStandIn]):
    async def test_a_lost_dispute_takes_its_amount_and_a_win_gives_it_back(self, shop: DisputedShop) -> None:
        dispute_id = await _disputed(shop, "open", 100_50)
        report = await shop.check(in_full=True)
        ((charge,), (opened,)) = report.charges, report.disputes
        assert (opened.id, opened.charge_id) == (dispute_id, charge.id)
        assert (opened.state, opened.phase) == (DisputeState.OPEN, "chargeback")
        assert opened.respond_by is not None
        assert opened.respond_by > shop.wiring.now()

        verdicts: list[tuple[DisputeStatus, int]] = [("lost", 100_50), ("won", 0)]
        for status, taken_paise in verdicts:
            await shop.stand_in.dispute(shop.reference, status)
            dispute = await _read(shop, dispute_id)
            assert dispute.state is DisputeState(status.upper())
            assert (dispute.amount_paise, dispute.taken_paise) == (100_50, taken_paise)
            heard = (await shop.heard())[-1]
            assert (heard.order_id, heard.disputes) == (shop.order_id, (dispute,))

    async def test_an_accepted_dispute_is_lost_and_cannot_then_be_contested(self, shop: DisputedShop) -> None:
        dispute_id = await _disputed(shop, "open")
        await shop.connector.accept_dispute(dispute_id)
        dispute = await _read(shop, dispute_id)
        assert (dispute.state, dispute.taken_paise) == (DisputeState.LOST, AMOUNT_PAISE)
        with pytest.raises(Rejected):
            await shop.connector.contest_dispute(dispute_id, "Delivered.", _EVIDENCE)

    async def test_an_acceptance_whose_reply_was_lost_is_never_called_rejected(
        self, shop: DisputedShop
    ) -> None:
        dispute_id = await _disputed(shop, "open")
        shop.wiring.break_next(Endpoint.DISPUTE, "drop_reply")
        with suppress(OutcomeUnknown):
            await shop.connector.accept_dispute(dispute_id)
        assert (await _read(shop, dispute_id)).state is DisputeState.LOST

    async def test_a_won_dispute_cannot_be_accepted(self, shop: DisputedShop) -> None:
        dispute_id = await _disputed(shop, "won")
        with pytest.raises(Rejected):
            await shop.connector.accept_dispute(dispute_id)

    async def test_a_dispute_contested_with_every_kind_of_evidence_is_under_review(
        self, shop: DisputedShop
    ) -> None:
        dispute_id = await _disputed(shop, "open")
        await shop.connector.contest_dispute(dispute_id, "Delivered: ₹159.20.", _EVIDENCE)
        assert (await _read(shop, dispute_id)).state is DisputeState.UNDER_REVIEW
