# A department's node: PostgreSQL, Redis and each service. See docs/deployment.md.
name: isowatch

x-service: &service
  build: { context: ., dockerfile: ops/Dockerfile }
  restart: unless-stopped
  init: true
  environment:
    ISOWATCH_DATABASE_URL: postgresql://isowatch@postgres/isowatch
    PGPASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD=... in .env}
    ISOWATCH_BROKER_URL: redis://redis:6379/0
  volumes:
    - data:/var/lib/isowatch
    - ./ops/compose.toml:/etc/isowatch.toml:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: isowatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD=... in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=localhost, --username=isowatch]
      interval: 3s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped

  listener:
    <<: *service
    command: [serve, listener]
    ports: ["${DICOM_ADDRESS:-127.0.0.1}:11112:11112"]
  imaging: { <<: *service, command: [serve, imaging] }
  tracking: { <<: *service, command: [serve, tracking] }
  pg: { <<: *service, command: [serve, pg] }
  exchange: { <<: *service, command: [serve, exchange] }
  scheduler: { <<: *service, command: [serve, scheduler] }
  dashboard:
    <<: *service
    command: [serve, dashboard]
    ports: ["127.0.0.1:8080:8080"]

  # For trying isowatch out, with simulated patients only: it asks for no password.
  pacs:
    profiles: [demo]
    image: orthancteam/orthanc
    environment:
      ORTHANC__DICOM_AET: PACS
      ORTHANC__AUTHENTICATION_ENABLED: "false"
    ports: ["127.0.0.1:8042:8042"]

volumes:
  data:
  postgres:
