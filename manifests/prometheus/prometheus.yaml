# A whole configuration for Prometheus, to run or to copy from. Paths are relative to this file.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: etcd-warden
    # For a spec without TLS, delete these two lines.
    scheme: https
    tls_config: {ca_file: etcd-client-ca.crt}
    static_configs:
      - targets: [10.0.0.11:2390, 10.0.0.12:2390, 10.0.0.13:2390]
  # For the dashboard. Each warden needs --listen-metrics with an address that Prometheus can reach.
  - job_name: etcd
    static_configs:
      - targets: [10.0.0.11:2381, 10.0.0.12:2381, 10.0.0.13:2381]
