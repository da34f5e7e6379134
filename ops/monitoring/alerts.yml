groups:
  - name: isowatch
    rules:
      - alert: IsowatchUnreachable
        expr: up{job="isowatch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The dashboard does not answer, so nothing is known of the node."
      - alert: IsowatchDatabaseDown
        expr: isowatch_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database does not answer. Senders are told to try again."
      - alert: IsowatchServiceDown
        expr: isowatch_service_up == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.service }} service is silent. A silent scheduler can also mean that the broker is down."
      - alert: IsowatchRefusing
        expr: isowatch_accepting == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk is full, and objects are refused."
      - alert: IsowatchDiskLow
        expr: isowatch_disk_free_bytes / isowatch_disk_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Less than a tenth of the disk is free. See `isowatch retention`."
      - alert: IsowatchDiskFilling
        expr: predict_linear(isowatch_disk_free_bytes[7d], 14 * 86400) < 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "At the last week's rate the disk is full within two weeks."
      - alert: IsowatchQueueBehind
        expr: isowatch_queue_wait_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work has waited over ten minutes for the {{ $labels.queue }} service."
      - alert: IsowatchJobsFailing
        expr: isowatch_jobs_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of the {{ $labels.queue }} service keep failing. The System page says why."
      - alert: IsowatchJobSetAside
        expr: isowatch_jobs{state="set_aside"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A job is set aside, so something is not checked. See the System page."
      - alert: IsowatchDeliveryLate
        expr: isowatch_delivery_wait_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Results have waited over half an hour for {{ $labels.destination }}."
      - alert: IsowatchPullFailing
        expr: isowatch_pull_failing == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "Pulls from {{ $labels.source }} fail, so treatments may be missing."
      - alert: IsowatchNothingReceived
        expr: time() - isowatch_last_object_timestamp_seconds > 4 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No object has come for four days."
      - alert: IsowatchFlagUnreviewed
        expr: isowatch_open_flag_age_seconds > 3 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A flag has had no review for three days."
      - alert: IsowatchBackupOld
        expr: time() - isowatch_last_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No whole backup has ended for two days."
      - alert: IsowatchTrailBroken
        expr: isowatch_trail_broken == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The audit trail failed its last verification."
      - alert: IsowatchTrailNotForwarded
        expr: isowatch_trail_unforwarded > 100
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The audit repository is not getting the trail."
