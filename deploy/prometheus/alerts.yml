# Each alert has an entry in docs/runbook.md.
# Counters are each process's own, and are summed. Gauges are read from the database, and are the same from every
# process, so they take max(). For several installations in one Prometheus, add your label to each `by`.
groups:
  - name: ekbaar-processes
    rules:
      - alert: EkbaarProcessDown
        expr: up{job="ekbaar"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbook.md#ekbaarprocessdown

      - alert: EkbaarNoServer
        expr: absent(ekbaar_process{role="serve"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No server is running, so nobody can pay."
          runbook: docs/runbook.md#ekbaarnoserver

      - alert: EkbaarNoWorker
        expr: absent(ekbaar_process{role="worker"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No worker is running, so no event, refund or payout is being sent."
          runbook: docs/runbook.md#ekbaarnoworker

      - alert: EkbaarDatabaseDown
        expr: min({__name__=~"ekbaar_(database|shard)_up"}) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "At least one process cannot use the database, or one of its shards."
          runbook: docs/runbook.md#ekbaardatabasedown

      # It outlasts the gauge, since PostgreSQL stops altogether once there is no room for WAL.
      - alert: EkbaarDatabaseDiskFull
        expr: max(last_over_time(ekbaar_database_disk_full[15m])) == 1
        labels: {severity: page}
        annotations:
          summary: "The database's disk is full, so no order or payment can be stored."
          runbook: docs/runbook.md#ekbaardatabasediskfull

      - alert: EkbaarRequestsFailing
        expr: sum(rate(ekbaar_requests_total{status=~"5.."}[5m])) / sum(rate(ekbaar_requests_total[5m])) > 0.02
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Over 2% of requests get a 5xx."
          runbook: docs/runbook.md#ekbaarrequestsfailing

      - alert: EkbaarWorkFailing
        expr: sum by (work) (increase(ekbaar_work_failures_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.work }} has met an unexpected error."
          runbook: docs/runbook.md#ekbaarworkfailing

      # A freeze holds work back on purpose, and has its own alert.
      - alert: EkbaarWorkOverdue
        expr: max by (queue) (ekbaar_work_overdue_seconds) > 30 * 60 unless on () max(ekbaar_money_frozen) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Work on {{ $labels.queue }} is over 30 minutes late."
          runbook: docs/runbook.md#ekbaarworkoverdue

  - name: ekbaar-payments
    rules:
      # Attempts that buyers abandon stay pending for days, and are not in this.
      - alert: EkbaarOldPendingPayments
        expr: max(ekbaar_payment_doubt_seconds) > 15 * 60
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "A buyer may have paid over 15 minutes ago, and the aggregator will not say."
          runbook: docs/runbook.md#ekbaaroldpendingpayments

      # A worker that is killed leaves its webhooks for the 60 s of their lease.
      - alert: EkbaarWebhooksWaiting
        expr: max(ekbaar_webhook_wait_seconds) > 90
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Queued webhooks are waiting unread, so some results are late, and no checkout expires."
          runbook: docs/runbook.md#ekbaarwebhookswaiting

      # Buyers go to another aggregator. If there is none, EkbaarRequestsFailing pages.
      - alert: EkbaarBreakerOpen
        expr: max by (provider, method) (ekbaar_breaker_open) == 1
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.method }} at {{ $labels.provider }} is failing."
          runbook: docs/runbook.md#ekbaarbreakeropen

      - alert: EkbaarKeyRefused
        expr: max(ekbaar_open_cases{kind="bad_credentials"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "An aggregator refuses our key."
          runbook: docs/runbook.md#ekbaarkeyrefused

  - name: ekbaar-events
    rules:
      - alert: EkbaarEventsUnpublished
        expr: max({__name__=~"ekbaar_(publish|drain)_lag_seconds"}) > 60
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Events are not being published, so the shop hears of no payment."
          runbook: docs/runbook.md#ekbaareventsunpublished

      - alert: EkbaarSubscriberBehind
        expr: max by (subscriber) (ekbaar_subscriber_lag_seconds) > 5 * 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.subscriber }} is over 5 minutes behind with events."
          runbook: docs/runbook.md#ekbaarsubscriberbehind

      - alert: EkbaarRelayBehind
        expr: max(ekbaar_relay_lag_seconds) > 5 * 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Kafka is over 5 minutes behind with events."
          runbook: docs/runbook.md#ekbaarrelaybehind

  - name: ekbaar-books
    rules:
      - alert: EkbaarAuditFailed
        expr: max(ekbaar_audit_failed) == 1
        labels: {severity: page}
        annotations:
          summary: "The nightly audit found a fault in the books."
          runbook: docs/runbook.md#ekbaarauditfailed

      # A day, and the six hours for which a killed worker holds an audit, and time to run it.
      - alert: EkbaarAuditNotRun
        expr: max(ekbaar_audit_age_seconds) > 32 * 3600
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "No audit has finished for 32 hours."
          runbook: docs/runbook.md#ekbaarauditnotrun

      # It is reconciliation that notices a missing file.
      - alert: EkbaarReconciliationNotRun
        expr: max(ekbaar_recon_age_seconds) > 32 * 3600
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "No reconciliation has finished for 32 hours."
          runbook: docs/runbook.md#ekbaarreconciliationnotrun

      - alert: EkbaarFileMissing
        expr: >-
          max(ekbaar_open_cases{kind=~"statement_overdue|statement_gap|settlements_not_fetched"}) > 0
          or max(ekbaar_no_statement_seconds) > 7 * 24 * 3600
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Reconciliation lacks a bank statement or a settlement report."
          runbook: docs/runbook.md#ekbaarfilemissing

      - alert: EkbaarPayoutStuck
        expr: max(ekbaar_payout_wait_seconds) > 24 * 3600 or max(ekbaar_open_cases{kind="payout_stuck"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "A payout has had no result for a day, or Ekbaar cannot learn it."
          runbook: docs/runbook.md#ekbaarpayoutstuck

      - alert: EkbaarMoneyOwed
        expr: max by (kind) (ekbaar_open_cases{kind=~"payouts_(unfunded|stopped)|payout_run_large|refund_(failed|stuck)"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Sellers or buyers are waiting for money until a person acts: {{ $labels.kind }}."
          runbook: docs/runbook.md#ekbaarmoneyowed

      # After a restart or a failover that lost nothing, a freeze soon lifts by itself.
      - alert: EkbaarMoneyFrozen
        expr: max(ekbaar_money_frozen) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Payouts and refunds are frozen, since the database may have been restored."
          runbook: docs/runbook.md#ekbaarmoneyfrozen
