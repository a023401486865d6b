"""The relay's producer. Only this file needs the `kafka` extra, and only `ekbaar relay` imports it."""

import asyncio
import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException, Producer

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import KafkaSettings
from ekbaar.infra.events.relay import Message
from ekbaar.infra.jobs.definitions import PeriodicTask

log = structlog.get_logger()

# Outlasts the election of a new leader, and is well within the relay's lease.
_DELIVERY_SECONDS = 20
# The timeout of one request for the topic, after which we check for a fatal error. The connection outlives it.
_METADATA_SECONDS = 1
# Acknowledgements are collected by polling, which ties up no thread and can be cancelled.
_POLL_SECONDS = 0.002
# Such a broker cannot be told from one that is restarting.
_HINT = "A broker hangs up without a word if kafka.tls does not fit its listener, or if it wants a username."


class KafkaProducer:
    def __init__(self, settings: KafkaSettings) -> None:
        for file in (settings.ca_file, settings.certificate_file, settings.key_file):
            if file and not os.access(file, os.R_OK):
                raise SetupError(f"The kafka settings name {file}, which cannot be read.")
        self._settings = settings
        self._fatal_errors: list[str] = []
        self._producer = self._new_producer()

    async def await_topic(self) -> None:
        """Wait for as long as no broker answers. If one answers and rejects us, the settings are wrong."""
        name = self._settings.topic
        while True:
            try:
                found = await asyncio.to_thread(self._producer.list_topics, name, _METADATA_SECONDS)
            except KafkaException as error:
                self._producer.poll(0)
                if self._fatal_errors:
                    raise SetupError(self._fatal_errors[0]) from None
                log.warning(
                    "waiting for Kafka", brokers=self._settings.brokers, error=error.args[0].str(), hint=_HINT
                )
            else:
                if topic_error := found.topics[name].error:
                    raise SetupError(f"The Kafka topic {name} cannot be used: {topic_error.str()}.")
                return

    async def send(self, messages: Sequence[Message]) -> dict[str, str]:
        outcomes: dict[str, KafkaError | None] = {}

        def record_outcome(event_id: str, error: KafkaError | None, _: object) -> None:
            outcomes[event_id] = error

        try:
            for message in messages:
                try:
                    self._producer.produce(
                        self._settings.topic,
                        key=message.key,
                        value=message.body,
                        headers=[("id", message.id), ("type", message.type)],
                        on_delivery=partial(record_outcome, message.id),
                    )
                except KafkaException as error:
                    outcomes[message.id] = error.args[0]
            while len(outcomes) < len(messages):
                await asyncio.sleep(_POLL_SECONDS)
                self._producer.poll(0)
        except KafkaException as fatal:
            outcomes = {message.id: outcomes.get(message.id, fatal.args[0]) for message in messages}
        failures = {event_id: error.str() for event_id, error in outcomes.items() if error}
        if failures:
            # Some failures leave an idempotent producer unable to go on, and a new one costs little.
            self._producer = self._new_producer()
        return failures

    def periodic_task(self) -> PeriodicTask:
        """The library delivers its log only when it is polled, and keeps it in memory until then."""

        async def poll() -> int:
            self._producer.poll(0)
            return 0

        return PeriodicTask("poll the Kafka client", poll, interval_seconds=1)

    def _new_producer(self) -> Producer:
        callbacks = {"logger": _Log(), "error_cb": partial(_record_fatal_error, self._fatal_errors)}
        try:
            return Producer(_configuration(self._settings) | callbacks)
        except KafkaException as error:
            raise SetupError(f"The kafka settings cannot be used: {error.args[0].str()}") from None


def _configuration(settings: KafkaSettings) -> dict[str, Any]:
    protocol = "SASL_SSL" if settings.password else "SSL" if settings.tls else "PLAINTEXT"
    configuration = {
        "bootstrap.servers": ",".join(settings.brokers),
        "client.id": "ekbaar-relay",
        "enable.idempotence": True,
        "acks": "all",
        "message.timeout.ms": _DELIVERY_SECONDS * 1000,
        # A broker that is back should not wait for us. The library would pause for up to ten seconds.
        "reconnect.backoff.max.ms": 1000,
        "compression.type": "lz4",
        # As Java clients choose, so that a key has the same partition here as from Debezium.
        "partitioner": "murmur2_random",
        # A misspelt name must not become a topic that nobody reads, with one replica.
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "security.protocol": protocol,
        "ssl.ca.location": settings.ca_file and str(settings.ca_file),
        "ssl.certificate.location": settings.certificate_file and str(settings.certificate_file),
        "ssl.key.location": settings.key_file and str(settings.key_file),
        "sasl.mechanism": settings.password and settings.sasl_mechanism,
        "sasl.username": settings.username,
        "sasl.password": settings.password and settings.password.get_secret_value(),
    }
    return {name: value for name, value in configuration.items() if value is not None}


def _record_fatal_error(errors: list[str], error: KafkaError) -> None:
    """Only the first is kept. Every error is in the library's log too."""
    if errors:
        return
    if error.code() == KafkaError._AUTHENTICATION:
        errors.append(f"Kafka refused kafka.username, password or sasl_mechanism: {error.str()}")
    # Under TLS 1.3 our certificate is refused after the handshake, and the library calls that a lost connection.
    elif error.code() == KafkaError._SSL or "SSL alert" in error.str():
        errors.append(f"TLS to Kafka failed. Check kafka.tls, ca_file and certificate_file: {error.str()}")


class _Log:
    """Redirects the library's log from standard error. It recovers from its "errors", so they are warnings."""

    def log(self, level: int, _: str, facility: str, __: str, text: str) -> None:
        log.log(min(level, logging.WARNING), "kafka client", facility=facility, text=text)
