global:
  scrape_interval: 15s

scrape_configs:
  - job_name: remul
    static_configs:
      - targets: ["remuld:9365"]
