"""The transactional outbox, and its delivery to subscribers and to Kafka."""
