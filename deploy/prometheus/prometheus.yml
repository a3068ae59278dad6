# Use this as it is on the head, or copy the job and the rule file into your own config.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: autoscalerd    # the alert AutoscalerdDown looks for this name
    static_configs:
      - targets: ["127.0.0.1:44217"]
