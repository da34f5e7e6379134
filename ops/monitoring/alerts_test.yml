# promtool test rules ops/monitoring/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a restart is no alert, and a service that stays away is
    interval: 1m
    input_series:
      - series: isowatch_service_up{service="listener"}
        values: 1 0 0 1x10
      - series: isowatch_service_up{service="imaging"}
        values: 1 0x12
    promql_expr_test:
      - expr: count by (alertname, service) (count_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="IsowatchServiceDown", service="imaging"}', value: 1}

  - name: a disk that is nearly full, a job set aside and a PACS that is away
    interval: 1m
    input_series:
      - {series: isowatch_disk_free_bytes, values: 5x60}
      - {series: isowatch_disk_size_bytes, values: 100x60}
      - {series: isowatch_accepting, values: 1x60}
      - {series: 'isowatch_jobs{state="set_aside"}', values: 1x60}
      - {series: 'isowatch_delivery_wait_seconds{destination="pacs"}', values: 0+60x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IsowatchDiskLow"}', value: 1}
          - {labels: '{alertname="IsowatchJobSetAside"}', value: 1}
          - {labels: '{alertname="IsowatchDeliveryLate"}', value: 1}
