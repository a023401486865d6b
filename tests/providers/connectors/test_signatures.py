"""What holds for the webhooks of every aggregator."""

import pytest

from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import ChargeState
from tests.providers.connectors.samples import CashfreeSamples, RazorpaySamples


@pytest.fixture(params=[RazorpaySamples, CashfreeSamples], ids=lambda samples: samples.name)
def samples(request):
    return request.param


@pytest.fixture
def connector(samples, connect):
    return connect(samples.name)


def test_a_body_is_accepted_as_signed_and_refused_with_any_one_byte_changed(connector, samples):
    odd = '{ \n\t"note" :  "₹159.20 നന്ദി 🙏 https:\\/\\/shop\\/" ,'.encode()
    body = odd + samples.success_event()[1:]
    headers = samples.sign(body)
    verified = connector.verify_webhook(headers, body)
    assert verified.body == body
    (charge,) = connector.parse_webhook(verified.body).charges
    assert (charge.state, charge.amount_paise) == (ChargeState.CAPTURED, 15920)
    for i, byte in enumerate(body):
        with pytest.raises(BadSignature):
            connector.verify_webhook(headers, body[:i] + bytes([byte ^ 1]) + body[i + 1 :])


def test_during_a_rotation_the_old_and_the_new_secret_are_both_good(connect, samples):
    connector = connect(samples.name, webhook_secrets=["new", "old"])
    for secret in "new", "old":
        assert connector.verify_webhook(samples.sign(b"{}", secret), b"{}").body == b"{}"
    with pytest.raises(BadSignature):
        connector.verify_webhook(samples.sign(b"{}", "older"), b"{}")


@pytest.mark.parametrize("signature", [None, "", "₹", "\udc80", "\0", "a" * 10_000], ids=range(6))
def test_an_odd_signature_is_a_bad_one_and_nothing_worse(connector, samples, signature):
    headers = samples.sign(b"{}")
    del headers[samples.signature_header]
    if signature is not None:
        headers[samples.signature_header] = signature
    with pytest.raises(BadSignature):
        connector.verify_webhook(headers, b"{}")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>",
        b"\xff\xfe\0",
        b"[]",
        b"null",
        b"{}",
        b"[" * 100_000,
        b"1e99999999999999999999",
        b"9" * 5000,
    ],
    ids=range(9),
)
def test_a_well_signed_body_that_is_no_event_is_kept_as_it_is(connector, samples, body):
    assert connector.verify_webhook(samples.sign(body), body).body == body
    with pytest.raises(WebhookParseError):
        connector.parse_webhook(body)


def test_an_unknown_event_is_unreadable_and_named(connector, samples):
    with pytest.raises(WebhookParseError, match="wormhole_opened"):
        connector.parse_webhook(samples.event("wormhole_opened"))


def test_a_byte_that_is_not_utf8_neither_lets_a_card_through_nor_hides_a_capture(connector, samples):
    body = b'{"note":"\xe9","x":[{"card":{"iin":"411122"}}],' + samples.success_event()[1:]
    kept = connector.verify_webhook(samples.sign(body), body).body
    assert b"411122" not in kept
    assert connector.parse_webhook(kept).charges[0].state is ChargeState.CAPTURED
