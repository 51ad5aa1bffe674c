# For trying stipule out. See docs/reference/cluster.md.
name: stipule

x-stipule: &stipule
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  # It exits if Temporal is not up yet.
  restart: on-failure
  stop_grace_period: 15s
  volumes: ["${PROJECT:?the folder with stipule.yaml}:/project:ro"]
  # The models' keys and the capabilities' secrets.
  env_file: [{path: "${PROJECT}/.env", required: false}]
  environment:
    DATABASE_URL: postgres://stipule:${POSTGRES_PASSWORD:?}@postgres/stipule?sslmode=disable
    STIPULE_TOKEN: ${STIPULE_TOKEN:?}
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_started}

services:
  server:
    <<: *stipule
    command: [serve, --host, 0.0.0.0, --working-copy]
    ports: ["127.0.0.1:7878:7878"]

  worker:
    <<: *stipule
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    environment: {POSTGRES_USER: stipule, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}"}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, stipule], interval: 2s, retries: 30}

  # It keeps nothing, and need not: workers hand it every run that is due again.
  temporal:
    image: temporalio/temporal
    command: [server, start-dev, --headless, --ip, 0.0.0.0]

volumes:
  postgres:
