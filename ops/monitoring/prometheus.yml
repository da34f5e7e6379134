# Merge this into your own. The token is a copy of secrets/metrics-token in the node's data_dir.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: isowatch
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/isowatch-token
    static_configs:
      - targets: ["isowatch.example.org:8080"]
