# For the Compose file. Elsewhere, change how the targets are found, and keep the jobs' names, which the alerts use.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: terrace-gateway
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8000}

  - job_name: terrace-members
    authorization:
      credentials_file: /run/secrets/cluster-token
    dns_sd_configs:
      - {names: [store, prefill, decode], type: A, port: 7010}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: component}
