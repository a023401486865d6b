# Give each process its own --metrics-port, and list each here. Never scrape through a load balancer.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ekbaar
    static_configs:
      # Those of deploy/systemd: two servers and a worker. A second worker is on 9202, and the relay on 9301.
      - targets: ["127.0.0.1:9101", "127.0.0.1:9102", "127.0.0.1:9201"]
