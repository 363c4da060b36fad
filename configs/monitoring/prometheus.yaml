# prometheus --config.file configs/monitoring/prometheus.yaml
rule_files: [alerts.yaml]
global:
  evaluation_interval: 15s
scrape_configs:
  - job_name: shardpress  # the alerts and the Grafana dashboard look for this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8787"]
    # With the token, the metrics also have each job's dataset and each worker's own name.
    # authorization:
    #   credentials_file: /etc/prometheus/shardpress-token
