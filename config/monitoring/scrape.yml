# For prometheus.yml. To scrape from another machine, set metrics.listen to an address that it can reach.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: mailfilter
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9725"]
