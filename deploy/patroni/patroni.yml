# The same file on each of three machines. Each machine's name, addresses and passwords come from
# the environment: see patroni.env. With only two, the loss of either would stop all payments.
scope: ekbaar

bootstrap:
  # Read once, when the cluster is made. Afterwards, change these with `patronictl edit-config`.
  dcs:
    # A commit waits for one standby, and only that standby may be promoted.
    synchronous_mode: true
    # With no standby left, commits wait. Otherwise Patroni would carry on with a single copy.
    synchronous_mode_strict: true
    synchronous_node_count: 1

    # A lost machine is replaced once its lease of `ttl` seconds is over. Keep loop_wait + 2 * retry_timeout
    # within it, so that a leader that is cut off has stepped down by then.
    ttl: 20
    loop_wait: 2
    retry_timeout: 8
    # If PostgreSQL crashes and its machine lives, promote at once and do not wait for its recovery.
    primary_start_timeout: 0
    # A leader that can reach all its standbys stays leader while etcd is down.
    failsafe_mode: true

    postgresql:
      # An old leader may hold commits that nobody was told of. Rewinding drops them, and it rejoins.
      use_pg_rewind: true
      use_slots: true
      parameters:
        synchronous_commit: "on"
        # Each `serve` or `worker` may open up to database_connections + 15, which is 25 by default.
        max_connections: 200
        # So that a standby that stays away cannot fill the leader's disk.
        max_slot_wal_keep_size: 50GB
        # So that a long report on a standby is not cancelled by a vacuum on the leader.
        hot_standby_feedback: "on"
        unix_socket_directories: ""
      pg_hba:
        - host replication replicator samenet scram-sha-256
        - host all all samenet scram-sha-256

  initdb:
    - encoding: UTF8
    - locale: C
    - data-checksums

postgresql:
  authentication:
    superuser:
      username: postgres
    replication:
      username: replicator
