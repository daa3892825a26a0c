# Tests of rules.yaml, for promtool. `make test-alerts` runs them.
# In a series, "_x29" is 29 minutes with no sample, and "1x5" is six samples of 1.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
- name: the first kill of a series fires one alert for all replicas, and so does a later kill
  interval: 1m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{pod="a", namespace="shop", workload_kind="Deployment", workload="web", ending="killed", muted="false"}
    values: _x30 1x29 2x30
  - series: lastcall_watchdog_grace_used_ratio_count{pod="b", namespace="shop", workload_kind="Deployment", workload="web", ending="killed", muted="false"}
    values: _x30 1x29 2x30
  - series: lastcall_watchdog_grace_used_ratio_bucket{pod="a", namespace="shop", workload_kind="Deployment", workload="web", ending="killed", muted="false", le="0.8"}
    values: _x30 0x60
  - series: lastcall_watchdog_reports_total{pod="a", namespace="shop", reason="GracePeriodExceeded"}
    values: _x30 1x29 2x30
  alert_rule_test:
  - {eval_time: 29m, alertname: LastcallContainerKilled}
  - eval_time: 30m
    alertname: LastcallContainerKilled
    exp_alerts: &killed
    - exp_labels: {severity: warning, namespace: shop, workload_kind: Deployment, workload: web}
      exp_annotations:
        summary: A container was killed before it had stopped.
        description: A container of web in namespace shop got SIGKILL. Make it exit on SIGTERM, or raise terminationGracePeriodSeconds.
  - {eval_time: 31m, alertname: LastcallGracePeriodNearlyUsed}
  - {eval_time: 47m, alertname: LastcallContainerKilled}
  - {eval_time: 61m, alertname: LastcallContainerKilled, exp_alerts: *killed}

- name: the alert outlasts the series of a workload that is gone
  interval: 1m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload_kind="Deployment", workload="web", ending="killed", muted="false"}
    values: _x30 1 stale
  alert_rule_test:
  - {eval_time: 40m, alertname: LastcallContainerKilled, exp_alerts: *killed}

- name: a gap in scraping does not make an old stop new
  interval: 1m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload="web", ending="killed", muted="false"}
    values: 1x29 stale _x9 1x30
  - series: lastcall_watchdog_reports_total{namespace="shop", reason="GracePeriodExceeded"}
    values: 1x29 stale _x9 1x30
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload="web", ending="clean", muted="false"}
    values: 1x29 stale _x9 1x30
  - series: lastcall_watchdog_grace_used_ratio_bucket{namespace="shop", workload="web", ending="clean", muted="false", le="0.8"}
    values: 0x29 stale _x9 0x30
  alert_rule_test:
  - {eval_time: 48m, alertname: LastcallContainerKilled}
  - {eval_time: 48m, alertname: LastcallGracePeriodNearlyUsed}

- name: scraping every 5 minutes fires for a new kill, and not for an old one
  interval: 5m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload_kind="Deployment", workload="web", ending="killed", muted="false"}
    values: 1x11 2x5
  - series: lastcall_watchdog_reports_total{namespace="shop", reason="GracePeriodExceeded"}
    values: 1x11 2x5
  alert_rule_test:
  - {eval_time: 48m, alertname: LastcallContainerKilled}
  - {eval_time: 63m, alertname: LastcallContainerKilled, exp_alerts: *killed}
  - {eval_time: 78m, alertname: LastcallContainerKilled}

- name: the first report of a kill is enough
  interval: 1m
  input_series:
  - series: lastcall_watchdog_reports_total{namespace="shop", reason="KilledDuringShutdown"}
    values: _x30 1x30
  - series: lastcall_watchdog_reports_total{namespace="bank", reason="ShutdownOverran"}
    values: _x30 1x30
  alert_rule_test:
  - eval_time: 30m
    alertname: LastcallContainerKilled
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop}
      exp_annotations:
        summary: A container was killed before it had stopped.
        description: A container of a workload in namespace shop got SIGKILL. Make it exit on SIGTERM, or raise terminationGracePeriodSeconds.
  - {eval_time: 42m, alertname: LastcallContainerKilled}

- name: a slow stop fires, whether it is a series' first stop or follows quick ones
  interval: 1m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload_kind="Deployment", workload="web", ending="clean", muted="false"}
    values: _x30 1x19 5x9 6x10
  - series: lastcall_watchdog_grace_used_ratio_bucket{namespace="shop", workload_kind="Deployment", workload="web", ending="clean", muted="false", le="0.8"}
    values: _x30 0x19 4x9 4x10
  alert_rule_test:
  - eval_time: 30m
    alertname: LastcallGracePeriodNearlyUsed
    exp_alerts: &slow
    - exp_labels: {severity: warning, namespace: shop, workload_kind: Deployment, workload: web}
      exp_annotations:
        summary: A container used over 80% of its grace period to stop.
        description: A slightly slower stop of web in namespace shop will end in SIGKILL. Make it stop sooner, or raise terminationGracePeriodSeconds.
  - {eval_time: 55m, alertname: LastcallGracePeriodNearlyUsed}
  - {eval_time: 61m, alertname: LastcallGracePeriodNearlyUsed, exp_alerts: *slow}

- name: exit code 143 and muted workloads fire nothing
  interval: 1m
  input_series:
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload="java", ending="sigterm", muted="false"}
    values: _x30 1+1x10
  - series: lastcall_watchdog_grace_used_ratio_bucket{namespace="shop", workload="java", ending="sigterm", muted="false", le="0.8"}
    values: _x30 1+1x10
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload="quiet", ending="killed", muted="true"}
    values: _x30 1+1x10
  - series: lastcall_watchdog_grace_used_ratio_count{namespace="shop", workload="quiet", ending="clean", muted="true"}
    values: _x30 1+1x10
  - series: lastcall_watchdog_grace_used_ratio_bucket{namespace="shop", workload="quiet", ending="clean", muted="true", le="0.8"}
    values: _x30 0x10
  alert_rule_test:
  - {eval_time: 35m, alertname: LastcallContainerKilled}
  - {eval_time: 35m, alertname: LastcallGracePeriodNearlyUsed}

- name: a stuck queue fires, and one that catches up does not
  interval: 1m
  input_series:
  - series: lastcall_queue_oldest_age_seconds{namespace="ops", job="watchdog", queue="slack"}
    values: 0+60x20
  - series: lastcall_queue_oldest_age_seconds{namespace="ops", job="watchdog", queue="http"}
    values: 0+60x8 0x12
  alert_rule_test:
  - {eval_time: 8m, alertname: LastcallQueueStuck}
  - eval_time: 12m
    alertname: LastcallQueueStuck
    exp_alerts:
    - exp_labels: {severity: warning, namespace: ops, job: watchdog, queue: slack}
      exp_annotations:
        summary: A queue cannot deliver its messages.
        description: Messages have waited for over 5 minutes in queue slack of watchdog. The program's log says what the destination answers.

- name: a rejected message fires, also if it came before the first scrape, and other outcomes do not
  interval: 1m
  input_series:
  - series: lastcall_queue_messages_total{namespace="ops", job="watchdog", queue="slack", outcome="rejected"}
    values: _x10 1x19 stale _x4 1x24 2x10
  - series: lastcall_queue_messages_total{namespace="ops", job="watchdog", queue="http", outcome="rejected"}
    values: _x10 0x60
  - series: lastcall_queue_messages_total{namespace="ops", job="watchdog", queue="http", outcome="delivered"}
    values: _x10 1+1x60
  alert_rule_test:
  - eval_time: 10m
    alertname: LastcallMessagesRejected
    exp_alerts: &rejected
    - exp_labels: {severity: warning, namespace: ops, job: watchdog, queue: slack}
      exp_annotations:
        summary: A queue has given up on a message.
        description: Queue slack of watchdog has rejected messages, and the program's log says why. If the queue has a store, look for them in slack/rejected.
  - {eval_time: 48m, alertname: LastcallMessagesRejected}
  - {eval_time: 61m, alertname: LastcallMessagesRejected, exp_alerts: *rejected}
