global:
  scrape_interval: 15s

scrape_configs:
  - job_name: hearth
    # Only an administrator gets the series of each table. Backends ask for no password.
    basic_auth: { username: root, password_file: /run/secrets/root_password }
    static_configs:
      - targets: ["frontend1:8030", "frontend2:8030", "frontend3:8030"]
  - job_name: hearth-backends
    static_configs:
      - targets: ["backend1:8030", "backend2:8030", "backend3:8030"]
