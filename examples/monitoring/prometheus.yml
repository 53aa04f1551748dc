global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: awning
    # With --tls-cert, add `scheme: https`. /metrics needs no token.
    static_configs:
      - targets: ["127.0.0.1:8641"]
