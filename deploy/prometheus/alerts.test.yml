# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A rolling restart, a few errors and a short backlog wake nobody
    interval: 1m
    input_series:
      - {series: 'up{job="ekbaar", instance="a"}', values: 1x5 0 0 1x30}
      - {series: 'ekbaar_process{role="serve", instance="a"}', values: 1x5 stale _ 1x30}
      - {series: 'ekbaar_process{role="serve", instance="b"}', values: 1x40}
      - {series: 'ekbaar_process{role="worker", instance="c"}', values: 1x5 stale 1x35}
      - {series: 'ekbaar_database_up{instance="b"}', values: 1x5 0 1x35}
      - {series: 'ekbaar_requests_total{status="201", instance="a"}', values: 0+1000x5 stale _ 0+1000x30}
      - {series: 'ekbaar_requests_total{status="503", instance="b"}', values: 0+5x40}
      - {series: 'ekbaar_work_failures_total{work="inbox", instance="c"}', values: 0x40}
      - {series: 'ekbaar_payment_doubt_seconds{instance="b"}', values: 0x5 200000x5 0x30}
      - {series: 'ekbaar_breaker_open{provider="razorpay", method="card", instance="b"}', values: 0x5 1 0x30}
      - {series: 'ekbaar_money_frozen{instance="b"}', values: 0x5 1x3 0x30}
      - {series: 'ekbaar_open_cases{kind="undelivered", instance="b"}', values: 7x40}
      # Each is under its limit, and their sum is not.
      - {series: 'ekbaar_webhook_wait_seconds{instance="b"}', values: 60x40}
      - {series: 'ekbaar_webhook_wait_seconds{instance="c"}', values: 60x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: Each trouble is one alert, however many processes tell of it
    interval: 1m
    input_series:
      - {series: 'up{job="ekbaar", instance="c"}', values: 0x20}
      - {series: 'ekbaar_database_up{instance="a"}', values: 1x20}
      - {series: 'ekbaar_database_up{instance="c"}', values: 0x20}
      - {series: 'ekbaar_database_disk_full{instance="c"}', values: 0x5 1 stale}
      - {series: 'ekbaar_requests_total{status="201", instance="a"}', values: 0+100x20}
      - {series: 'ekbaar_requests_total{status="500", instance="b"}', values: 0+3x20}
      - {series: 'ekbaar_work_failures_total{work="inbox", instance="a"}', values: 0x10 1x10}
      - {series: 'ekbaar_work_overdue_seconds{queue="refunds", instance="a"}', values: 1900x20}
      - {series: 'ekbaar_payment_doubt_seconds{instance="a"}', values: 901x20}
      - {series: 'ekbaar_payment_doubt_seconds{instance="b"}', values: 902x20}
      - {series: 'ekbaar_webhook_wait_seconds{instance="a"}', values: 91x20}
      - {series: 'ekbaar_breaker_open{provider="razorpay", method="card", instance="a"}', values: 1x20}
      - {series: 'ekbaar_breaker_open{provider="razorpay", method="card", instance="b"}', values: 1x20}
      - {series: 'ekbaar_publish_lag_seconds{instance="a"}', values: 61x20}
      - {series: 'ekbaar_subscriber_lag_seconds{subscriber="sub_1", instance="a"}', values: 301x20}
      - {series: 'ekbaar_relay_lag_seconds{instance="a"}', values: 301x20}
      - {series: 'ekbaar_audit_failed{instance="a"}', values: 1x20}
      - {series: 'ekbaar_audit_failed{instance="b"}', values: 1x20}
      - {series: 'ekbaar_audit_age_seconds{instance="a"}', values: 120000x20}
      - {series: 'ekbaar_recon_age_seconds{instance="a"}', values: 120000x20}
      - {series: 'ekbaar_payout_wait_seconds{instance="a"}', values: 0x20}
      - {series: 'ekbaar_open_cases{kind="payout_stuck", instance="a"}', values: 1x20}
      - {series: 'ekbaar_open_cases{kind="bad_credentials", instance="a"}', values: 1x20}
      - {series: 'ekbaar_open_cases{kind="statement_overdue", instance="a"}', values: 1x20}
      - {series: 'ekbaar_open_cases{kind="payouts_unfunded", instance="a"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="EkbaarProcessDown"}', value: 1}
          - {labels: '{alertname="EkbaarNoServer"}', value: 1}
          - {labels: '{alertname="EkbaarNoWorker"}', value: 1}
          - {labels: '{alertname="EkbaarDatabaseDown"}', value: 1}
          - {labels: '{alertname="EkbaarDatabaseDiskFull"}', value: 1}
          - {labels: '{alertname="EkbaarRequestsFailing"}', value: 1}
          - {labels: '{alertname="EkbaarWorkFailing"}', value: 1}
          - {labels: '{alertname="EkbaarWorkOverdue"}', value: 1}
          - {labels: '{alertname="EkbaarOldPendingPayments"}', value: 1}
          - {labels: '{alertname="EkbaarWebhooksWaiting"}', value: 1}
          - {labels: '{alertname="EkbaarBreakerOpen"}', value: 1}
          - {labels: '{alertname="EkbaarKeyRefused"}', value: 1}
          - {labels: '{alertname="EkbaarEventsUnpublished"}', value: 1}
          - {labels: '{alertname="EkbaarSubscriberBehind"}', value: 1}
          - {labels: '{alertname="EkbaarRelayBehind"}', value: 1}
          - {labels: '{alertname="EkbaarAuditFailed"}', value: 1}
          - {labels: '{alertname="EkbaarAuditNotRun"}', value: 1}
          - {labels: '{alertname="EkbaarReconciliationNotRun"}', value: 1}
          - {labels: '{alertname="EkbaarFileMissing"}', value: 1}
          - {labels: '{alertname="EkbaarPayoutStuck"}', value: 1}
          - {labels: '{alertname="EkbaarMoneyOwed"}', value: 1}
    alert_rule_test:
      - alertname: EkbaarBreakerOpen
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket, provider: razorpay, method: card}
            exp_annotations:
              summary: card at razorpay is failing.
              runbook: docs/runbook.md#ekbaarbreakeropen

  - name: A shard that is down, or is not drained, is noticed
    interval: 1m
    input_series:
      - {series: 'ekbaar_database_up{instance="a"}', values: 1x20}
      - {series: 'ekbaar_shard_up{shard="2", instance="a"}', values: 0x20}
      - {series: 'ekbaar_publish_lag_seconds{instance="a"}', values: 0x20}
      - {series: 'ekbaar_drain_lag_seconds{instance="a"}', values: 61x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname=~"Ekbaar(DatabaseDown|EventsUnpublished)"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="EkbaarDatabaseDown"}', value: 1}
          - {labels: '{alertname="EkbaarEventsUnpublished"}', value: 1}

  - name: A freeze speaks for the work that it holds back
    interval: 1m
    input_series:
      - {series: 'ekbaar_process{role="serve", instance="a"}', values: 1x20}
      - {series: 'ekbaar_process{role="worker", instance="b"}', values: 1x20}
      - {series: 'ekbaar_money_frozen{instance="a"}', values: 1x20}
      - {series: 'ekbaar_work_overdue_seconds{queue="refunds", instance="a"}', values: 1900x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="EkbaarMoneyFrozen"}', value: 1}
