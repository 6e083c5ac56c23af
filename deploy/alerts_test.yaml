# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertstate="firing",alertname="AllclearAbsent"})', exp_samples: [{value: 1}]}

  - name: a healthy service
    interval: 1m
    input_series:
      - {series: 'allclear_acting{cluster="c",orchestrator="kubernetes",instance="a"}', values: 1+0x60}
      - {series: 'allclear_acting{cluster="c",orchestrator="kubernetes",instance="b"}', values: 0+0x60}
      - {series: 'allclear_watch_stale_seconds{cluster="c",orchestrator="kubernetes",instance="a"}', values: 0+0x60}
      - {series: 'allclear_watch_stale_seconds{cluster="c",orchestrator="kubernetes",instance="b"}', values: 0+60x60}
      - {series: 'allclear_store_faults{cluster="c",part="log"}', values: 0+0x60}
      - {series: 'allclear_store_writable{cluster="c"}', values: 1+0x60}
      - {series: 'allclear_webhook_backlog{cluster="c",webhook="1:h"}', values: 1+0x60}
      - {series: 'allclear_webhook_failures_total{cluster="c",webhook="1:h"}', values: 3+0x60}
      - {series: 'allclear_webhook_gone{cluster="c",webhook="1:h"}', values: 0+0x60}
      - {series: 'allclear_drains_ended_total{cluster="c",state="complete"}', values: 0+1x60}
      - {series: 'allclear_blockers{cluster="c",reason="Stopping"}', values: 4+0x60}
    promql_expr_test:
      - {eval_time: 50m, expr: ALERTS, exp_samples: []}

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'allclear_acting{cluster="c",orchestrator="nomad"}', values: 0+0x60}
      - {series: 'allclear_acting{cluster="c",orchestrator="kubernetes"}', values: 1+0x60}
      - {series: 'allclear_watch_stale_seconds{cluster="c",orchestrator="kubernetes"}', values: 0+60x60}
      - {series: 'allclear_store_faults{cluster="c",part="log"}', values: 2+0x60}
      - {series: 'allclear_store_writable{cluster="c"}', values: 0+0x60}
      - {series: 'allclear_webhook_backlog{cluster="c",webhook="1:h"}', values: 5+0x60}
      - {series: 'allclear_webhook_failures_total{cluster="c",webhook="1:h"}', values: 1+0x60}
      - {series: 'allclear_webhook_gone{cluster="c",webhook="1:h"}', values: 1+0x60}
      - {series: 'allclear_projector_lag_seconds{cluster="c",projector="audit"}', values: 0+60x60}
      - {series: 'allclear_stuck_drain_seconds{cluster="c",target="node/n"}', values: 3600+60x60}
      - {series: 'allclear_stuck_roll_seconds{cluster="c",roll="r"}', values: 900+60x60}
      - {series: 'allclear_open_drains{cluster="c",state="waiting"}', values: 1+0x60}
      - {series: 'allclear_blockers{cluster="c",reason="Unverified"}', values: 1+0x60}
      - {series: 'allclear_drains_ended_total{cluster="c",state="failed"}', values: 0+1x60}
      - {series: 'allclear_drain_duration_seconds_bucket{cluster="c",state="complete",le="2048"}', values: 0+0x60}
      - {series: 'allclear_drain_duration_seconds_bucket{cluster="c",state="complete",le="4096"}', values: 0+1x60}
      - {series: 'allclear_drain_duration_seconds_bucket{cluster="c",state="complete",le="+Inf"}', values: 0+1x60}
      - {series: 'allclear_workloads_killed_total{cluster="c"}', values: 0+1x60}
    promql_expr_test:
      - eval_time: 50m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="AllclearNotActing"}'}
          - {value: 1, labels: '{alertname="AllclearWatchStale"}'}
          - {value: 1, labels: '{alertname="AllclearStoreDamaged"}'}
          - {value: 1, labels: '{alertname="AllclearStoreUnwritable"}'}
          - {value: 1, labels: '{alertname="AllclearWebhookBehind"}'}
          - {value: 1, labels: '{alertname="AllclearProjectorLagging"}'}
          - {value: 1, labels: '{alertname="AllclearDrainStuck"}'}
          - {value: 1, labels: '{alertname="AllclearRollStuck"}'}
          - {value: 1, labels: '{alertname="AllclearDrainNeedsAttention"}'}
          - {value: 1, labels: '{alertname="AllclearDrainUnsuccessful"}'}
          - {value: 1, labels: '{alertname="AllclearDrainsSlow"}'}
          - {value: 1, labels: '{alertname="AllclearWorkloadsKilled"}'}

  - name: two replicas report a stuck roll, until it goes on
    interval: 1m
    input_series:
      - {series: 'allclear_stuck_roll_seconds{cluster="c",roll="r",instance="a"}', values: 900+60x5 stale}
      - {series: 'allclear_stuck_roll_seconds{cluster="c",roll="r",instance="b"}', values: 899+60x5 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: AllclearRollStuck
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, roll: r}
            exp_annotations:
              summary: The roll r in c has been stuck for 20m 0s. allclear roll status r names what holds it, and what is left closed.
      - {eval_time: 7m, alertname: AllclearRollStuck, exp_alerts: []}

  - name: an empty node that an autoscaler removes pages nobody, and hides no other failure
    interval: 1m
    input_series:
      - {series: 'allclear_drains_ended_total{cluster="c",state="failed"}', values: 0x4 1x4 2x4}
      - {series: 'allclear_empty_nodes_removed_total{cluster="c"}', values: 0x4 1x9}
    promql_expr_test:
      - eval_time: 8m
        expr: ALERTS{alertname="AllclearDrainUnsuccessful"}
      - eval_time: 12m
        expr: count(ALERTS{alertname="AllclearDrainUnsuccessful",state="failed"})
        exp_samples: [{value: 1, labels: '{}'}]
