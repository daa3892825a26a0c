# `make test-alerts` tests these rules against rules_test.yaml. It takes everything
# below "spec:" as a rule file, so keep spec last.
#
# A series appears with its first stop, already at 1, and increase() does not see
# that step. So each rule about a counter also looks for a series that is new: one
# with no sample in the 30 minutes before. A shorter gap in scraping makes nothing new.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lastcall-rules
  namespace: system
  labels:
    app.kubernetes.io/name: lastcall
spec:
  groups:
  - name: lastcall-stops
    rules:
    # Stops past 80% of the grace period. Kills have an alert of their own.
    - record: lastcall:slow_stops:total
      expr: |
        lastcall_watchdog_grace_used_ratio_count{ending!="killed", muted="false"}
        - ignoring (le) lastcall_watchdog_grace_used_ratio_bucket{le="0.8"}

    # The reports name no workload. They stand in where the watchdog has had to
    # drop a workload's series.
    - alert: LastcallContainerKilled
      expr: |
        max by (namespace, workload_kind, workload) (
          increase(lastcall_watchdog_grace_used_ratio_count{ending="killed", muted="false"}[15m]) > 0
          or (
            max_over_time(lastcall_watchdog_grace_used_ratio_count{ending="killed", muted="false"}[15m]) > 0
            unless count_over_time(lastcall_watchdog_grace_used_ratio_count[30m] offset 15m)
          )
        )
        or on (namespace)
        max by (namespace) (
          increase(lastcall_watchdog_reports_total{reason=~"GracePeriodExceeded|KilledDuringShutdown"}[10m]) > 0
          or (
            max_over_time(lastcall_watchdog_reports_total{reason=~"GracePeriodExceeded|KilledDuringShutdown"}[10m]) > 0
            unless count_over_time(lastcall_watchdog_reports_total[30m] offset 10m)
          )
        )
      labels:
        severity: warning
      annotations:
        summary: A container was killed before it had stopped.
        description: >-
          A container of {{ or $labels.workload "a workload" }} in namespace {{ $labels.namespace }} got SIGKILL.
          Make it exit on SIGTERM, or raise terminationGracePeriodSeconds.

    - alert: LastcallGracePeriodNearlyUsed
      expr: |
        max by (namespace, workload_kind, workload) (
          increase(lastcall:slow_stops:total[15m]) > 0
          or (
            max_over_time(lastcall:slow_stops:total[15m]) > 0
            unless count_over_time(lastcall:slow_stops:total[30m] offset 15m)
          )
        )
      labels:
        severity: warning
      annotations:
        summary: A container used over 80% of its grace period to stop.
        description: >-
          A slightly slower stop of {{ $labels.workload }} in namespace {{ $labels.namespace }} will end in SIGKILL.
          Make it stop sooner, or raise terminationGracePeriodSeconds.

  # These metrics come from every program that uses package flush.
  - name: lastcall-queues
    rules:
    - alert: LastcallQueueStuck
      expr: max by (namespace, job, queue) (lastcall_queue_oldest_age_seconds) > 300
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A queue cannot deliver its messages.
        description: >-
          Messages have waited for over 5 minutes in queue {{ $labels.queue }} of {{ $labels.job }}.
          The program's log says what the destination answers.

    - alert: LastcallMessagesRejected
      expr: |
        max by (namespace, job, queue) (
          increase(lastcall_queue_messages_total{outcome="rejected"}[15m]) > 0
          or (
            max_over_time(lastcall_queue_messages_total{outcome="rejected"}[15m]) > 0
            unless count_over_time(lastcall_queue_messages_total[30m] offset 15m)
          )
        )
      labels:
        severity: warning
      annotations:
        summary: A queue has given up on a message.
        description: >-
          Queue {{ $labels.queue }} of {{ $labels.job }} has rejected messages, and the program's log says why.
          If the queue has a store, look for them in {{ $labels.queue }}/rejected.
