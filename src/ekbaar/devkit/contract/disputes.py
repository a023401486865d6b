"""What a gateway promises if its aggregator reports disputes."""

from contextlib import suppress
from typing import get_args

import pytest

from ekbaar.core.methods import Method
from ekbaar.devkit.contract.drivers import AMOUNT_PAISE, GatewayDriver, GatewayFixtures
from ekbaar.devkit.contract.fakes import DisputeFake, DisputeStatus
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected
from ekbaar.providers.interface.gateway import DisputeState, DisputeUpdate, Evidence, EvidenceKind
from ekbaar.providers.toolkit.transport import Endpoint

Driver = GatewayDriver[DisputeFake]

_EVIDENCE = [
    Evidence(kind=kind, filename=f"{kind}.pdf", content_type="application/pdf", content=b"%PDF-1.4")
    for kind in get_args(EvidenceKind)
]


async def _disputed(driver: Driver, status: DisputeStatus, amount_paise: int | None = None) -> str:
    await driver.capture_payment(Method.CARD if Method.CARD in driver.plugin.methods else None)
    return await driver.fake.dispute(driver.reference, status, amount_paise)


async def _read(driver: Driver, dispute_id: str) -> DisputeUpdate:
    (dispute,) = (await driver.connector.check_dispute(driver.order_id, dispute_id)).disputes
    return dispute


class DisputeContract(GatewayFixtures[DisputeFake]):
    async def test_a_lost_dispute_takes_its_amount_and_a_win_gives_it_back(self, driver: Driver) -> None:
        dispute_id = await _disputed(driver, "open", 100_50)
        update = await driver.check(in_full=True)
        ((charge,), (opened,)) = update.charges, update.disputes
        assert (opened.id, opened.charge_id) == (dispute_id, charge.id)
        assert (opened.state, opened.phase) == (DisputeState.OPEN, "chargeback")
        assert opened.respond_by is not None
        assert opened.respond_by > driver.harness.now()

        verdicts: list[tuple[DisputeStatus, int]] = [("lost", 100_50), ("won", 0)]
        for status, taken_paise in verdicts:
            await driver.fake.dispute(driver.reference, status)
            dispute = await _read(driver, dispute_id)
            assert dispute.state is DisputeState(status.upper())
            assert (dispute.amount_paise, dispute.taken_paise) == (100_50, taken_paise)
            from_webhook = (await driver.webhook_updates())[-1]
            assert (from_webhook.order_id, from_webhook.disputes) == (driver.order_id, (dispute,))

    async def test_an_accepted_dispute_is_lost_and_cannot_then_be_contested(self, driver: Driver) -> None:
        dispute_id = await _disputed(driver, "open")
        await driver.connector.accept_dispute(dispute_id)
        dispute = await _read(driver, dispute_id)
        assert (dispute.state, dispute.taken_paise) == (DisputeState.LOST, AMOUNT_PAISE)
        with pytest.raises(Rejected):
            await driver.connector.contest_dispute(dispute_id, "Delivered.", _EVIDENCE)

    async def test_an_acceptance_whose_reply_was_lost_is_never_called_rejected(self, driver: Driver) -> None:
        dispute_id = await _disputed(driver, "open")
        driver.harness.fail_next(Endpoint.DISPUTE, "drop_reply")
        with suppress(OutcomeUnknown):
            await driver.connector.accept_dispute(dispute_id)
        assert (await _read(driver, dispute_id)).state is DisputeState.LOST

    async def test_a_won_dispute_cannot_be_accepted(self, driver: Driver) -> None:
        dispute_id = await _disputed(driver, "won")
        with pytest.raises(Rejected):
            await driver.connector.accept_dispute(dispute_id)

    async def test_a_dispute_can_be_contested_with_every_kind_of_evidence(self, driver: Driver) -> None:
        dispute_id = await _disputed(driver, "open")
        await driver.connector.contest_dispute(dispute_id, "Delivered: ₹159.20.", _EVIDENCE)
        assert (await _read(driver, dispute_id)).state is DisputeState.UNDER_REVIEW
