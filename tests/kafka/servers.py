"""Apache Kafka in KRaft mode, and Kafka Connect, on loopback."""

import subprocess
import time
from contextlib import suppress
from secrets import token_hex

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.free_ports import free_port
from tests.kafka.certificates import write_self_signed
from tests.kafka.jars import classpath
from tests.processes.installation import wait_for

HOST = "127.0.0.1"
PARTITIONS = 3
_QUICK_START = [
    "-Xms256m",
    "-Xmx256m",
    "-XX:MetaspaceSize=256m",  # Each time that it grew would cost a full collection.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xverify:none",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    # These two say that they have started.
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.Connect=info",
]
# A client's defaults are for a busy network. Here they would only add waits.
_CLIENT = {"log_level": 0, "reconnect.backoff.max.ms": 200}


class Java:
    def __init__(self, folder, properties):
        self.file = folder / "server.properties"
        self.file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        self.log = folder / "server.log"
        self.process = None

    def start(self, *arguments, environment=None):
        with self.log.open("w") as log:
            command = ["java", *_QUICK_START, "-cp", classpath(), *arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def await_line(self, line):
        def is_there():
            has_ended = self.process.poll() is not None
            text = self.log.read_text()
            assert line in text or not has_ended, text[-5000:]
            return line in text

        wait_for(is_there, 120)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Broker(Java):
    """It listens in the clear, with SASL over TLS, and with TLS that wants the client's certificate."""

    def __init__(self, folder):
        self.plain, self.sasl, self.mutual, controller = [f"{HOST}:{free_port()}" for _ in range(4)]
        self.password = token_hex(12)
        self.certificate = write_self_signed(folder / "broker.pem", HOST)
        self.client_certificate = write_self_signed(folder / "client.pem", HOST)
        listeners = f"PLAINTEXT://{self.plain},SASL_SSL://{self.sasl},SSL://{self.mutual}"
        modules = "org.apache.kafka.common.security"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": folder / "data",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.certificate,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.client_certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_relay="{self.password}";'
            ),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 2**21,
            # One that was killed cannot come back until its old session has ended.
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 2000,
        }
        super().__init__(folder, properties)
        # All that `kafka-storage format` has to write for a quorum that is fixed, without one more JVM.
        (folder / "data").mkdir()
        (folder / "data/meta.properties").write_text(f"version=1\nnode.id=1\ncluster.id={'A' * 21}Q\n")

    def serve(self):
        self.start("kafka.Kafka", self.file)
        self.await_line("Kafka Server started")
        self._admin = AdminClient({"bootstrap.servers": self.plain, **_CLIENT})

    def add_user(self):
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("relay", scram, self.password.encode())
        self._admin.alter_user_scram_credentials([user])["relay"].result(60)

    def add_topic(self, name=None, max_bytes=10**6):
        name, admin = name or f"events.{token_hex(4)}", self._admin
        topic = NewTopic(name, PARTITIONS, config={"max.message.bytes": str(max_bytes)})
        admin.create_topics([topic])[name].result(60)
        wait_for(lambda: name in admin.list_topics(timeout=60).topics)
        return name

    def topics(self):
        return set(self._admin.list_topics(timeout=60).topics)

    def limit_messages(self, topic, max_bytes):
        entry = ConfigEntry("max.message.bytes", str(max_bytes), incremental_operation=AlterConfigOpType.SET)
        resource, admin = ConfigResource("topic", topic, incremental_configs=[entry]), self._admin
        admin.incremental_alter_configs([resource])[resource].result(60)

    def read(self, topic, group=None):
        """All that a consumer group finds in the topic now, each partition in its order."""
        options = {"auto.offset.reset": "earliest", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer = Consumer(
            {"bootstrap.servers": self.plain, "group.id": group or token_hex(4), **_CLIENT, **options}
        )
        messages, ended = [], set()

        def has_all():
            for message in consumer.consume(10_000, 0.05):
                if message.error() is None:
                    messages.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    ended.add(message.partition())
            return len(ended) == PARTITIONS

        try:
            consumer.subscribe([topic])
            wait_for(has_all)
        finally:
            consumer.close()
        return messages

    def count(self, topic):
        ends = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(PARTITIONS)}
        return sum(each.result(60).offset for each in self._admin.list_offsets(ends).values())

    def await_more(self, topic, than):
        def has_more():
            time.sleep(0.05)  # Polling faster would slow the broker.
            with suppress(KafkaException):  # A partition has no leader yet.
                return self.count(topic) > than

        wait_for(has_more, 120)


class Connect(Java):
    def __init__(self, folder, broker):
        self.url = f"http://{HOST}:{free_port()}"
        properties = {
            "bootstrap.servers": broker.plain,
            "listeners": self.url,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": folder / "offsets",
            "offset.flush.interval.ms": 200,
            "plugin.discovery": "service_load",
            "config.providers": "env",
            "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
        }
        super().__init__(folder, properties)
