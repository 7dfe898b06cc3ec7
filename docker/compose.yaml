# remuld on all GPUs, and Prometheus. docs/deployment.md says what goes in ./secrets.
name: remul

services:
  remuld:
    image: remul:cuda
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      REMULD_TLS_CERT: /secrets/server.pem
      REMULD_TLS_KEY: /secrets/server.key
      REMULD_TOKENS: /secrets/tokens.toml
      # Only containers that mount the volume reach the socket, and they need a token too.
      REMULD_SOCKET_MODE: "0666"
      REMULD_PLAN_CACHE: /var/lib/remul/plans.json
      # To keep names over restarts, in the volume "plans". Each daemon needs its own.
      # REMULD_DATA_DIR: /var/lib/remul/data
      REMULD_LOG_FORMAT: json
    ports:
      - "7365:7365"
    volumes:
      - ./secrets:/secrets:ro
      - socket:/run/remul
      - plans:/var/lib/remul
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

volumes:
  socket:
  plans:
  metrics:
