# Adds Prometheus and Grafana to compose.yaml. See docs/operating.md.
#
#   export HEARTH_GRAFANA_PASSWORD=...
#   docker compose -f docker/compose.yaml -f docker/monitoring.yaml up --build --wait
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: on-failure
    secrets: [root_password]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "prometheus:/prometheus"]
  grafana:
    image: grafana/grafana:12.1.0
    restart: on-failure
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${HEARTH_GRAFANA_PASSWORD:?}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  prometheus:
