# Prometheus rules. Every replica reports the same drains, so gauges take the max. A drain's outcome
# is counted by one replica, so counters take the sum.
groups:
  - name: allclear
    rules:
      - alert: AllclearAbsent
        expr: absent(allclear_acting)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No allclear replica is watching a cluster, or none can be scraped.
      - alert: AllclearNotActing
        expr: max by (cluster, orchestrator) (allclear_acting) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica acts for {{ $labels.orchestrator }} in {{ $labels.cluster }}, so no drain can end. Check NATS."
      - alert: AllclearWatchStale
        expr: max by (cluster, orchestrator) (allclear_watch_stale_seconds and allclear_acting == 1) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The acting replica cannot see {{ $labels.orchestrator }} in {{ $labels.cluster }}. Check the API and allclear's rights."
      - alert: AllclearStoreDamaged
        expr: max by (cluster, part) (allclear_store_faults) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.cluster }} is damaged: {{ $labels.part }}. allclear verify names what is lost, and how to recover."
      - alert: AllclearStoreUnwritable
        expr: min by (cluster) (min_over_time(allclear_store_writable[1m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.cluster }} refuses writes, so no drain can end. Check its disk."
      - alert: AllclearWebhookBehind
        expr: max by (cluster, webhook) (allclear_webhook_backlog) > 0 and max by (cluster, webhook) (increase(allclear_webhook_failures_total[15m]) + allclear_webhook_gone) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} of {{ $labels.cluster }} has yet to accept {{ $value }} messages."
      - alert: AllclearProjectorLagging
        expr: max by (cluster, projector) (allclear_projector_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.projector }} projector of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind the log."
      - alert: AllclearDrainStuck
        expr: max by (cluster, target) (allclear_stuck_drain_seconds)
        labels: {severity: warning}
        annotations:
          summary: "The drain of {{ $labels.target }} in {{ $labels.cluster }} has been stuck for {{ $value | humanizeDuration }}. allclear status or allclear check names what holds it."
      - alert: AllclearRollStuck
        expr: max by (cluster, roll) (allclear_stuck_roll_seconds)
        labels: {severity: warning}
        annotations:
          summary: "The roll {{ $labels.roll }} in {{ $labels.cluster }} has been stuck for {{ $value | humanizeDuration }}. allclear roll status {{ $labels.roll }} names what holds it, and what is left closed."
      - alert: AllclearDrainNeedsAttention
        expr: max by (cluster, reason) (allclear_blockers{reason=~"NodeUnreachable|Unverified|DisruptionBudget"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} has held drains in {{ $labels.cluster }} for 15 minutes. allclear status names the ways out."
      - alert: AllclearDrainUnsuccessful
        # An empty node that an autoscaler removes at once gets no all-clear, and needs nobody. Those are subtracted.
        expr: |
          sum by (cluster, state) (
            increase(allclear_drains_ended_total{state=~"failed|timed_out"}[15m])
            or label_replace(label_replace(-increase(allclear_empty_nodes_removed_total[15m]), "state", "failed", "", ""), "excused", "yes", "", "")
          ) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "A drain in {{ $labels.cluster }} ended as {{ $labels.state }}."
      - alert: AllclearDrainsSlow
        expr: histogram_quantile(0.9, sum by (cluster, le) (rate(allclear_drain_duration_seconds_bucket{state="complete"}[6h]))) > 2048
        labels: {severity: info}
        annotations:
          summary: "One drain in ten in {{ $labels.cluster }} takes over half an hour."
      - alert: AllclearWorkloadsKilled
        expr: sum by (cluster) (increase(allclear_workloads_killed_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Workloads in {{ $labels.cluster }} were cut off at the end of their grace period."
