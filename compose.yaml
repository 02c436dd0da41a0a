# A cluster on one Docker host. `make .env` makes its passwords, and `docker compose up` starts it.
name: roost

x-roost: &roost
  build: .
  init: true
  restart: unless-stopped
  environment: &settings
    ROOST_DATABASE_URL: postgresql://roost:${POSTGRES_PASSWORD:?run make .env}@postgres/roost
    ROOST_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis
    ROOST_ARTIFACTS: s3://roost
    ROOST_HTTPS_ADDRESS: ${ROOST_HTTPS_ADDRESS:-127.0.0.1:8443}
    AWS_ENDPOINT_URL: http://store:8333
    AWS_ACCESS_KEY_ID: roost
    AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?run make .env}
  depends_on:
    migrate: {condition: service_completed_successfully}

x-check: &check
  interval: 5s
  timeout: 3s
  retries: 3
  start_period: 60s

services:
  gateway:
    <<: *roost
    command: [gateway, --host=0.0.0.0, --grpc-port=8500]
    ports:
      - ${ROOST_LISTEN:-127.0.0.1}:8080:8080
      - ${ROOST_LISTEN:-127.0.0.1}:8443:8443
      - ${ROOST_LISTEN:-127.0.0.1}:8500:8500
    stop_grace_period: 40s
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz')"]

  control:
    <<: *roost
    command: [control, --host=0.0.0.0, --port=8600]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import ssl, urllib.request as u; u.urlopen('https://127.0.0.1:8600/openapi.json', context=ssl._create_unverified_context())"]

  worker:
    <<: *roost
    command: [worker, --host=0.0.0.0, --port=8700]
    deploy: {replicas: 2}
    stop_grace_period: 160s
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8700))"]

  migrate:
    <<: *roost
    command: [migrate]
    restart: on-failure
    environment:
      <<: *settings
      ROOST_TOKEN: ${ROOST_TOKEN:?run make .env}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      store: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: roost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --host=127.0.0.1, --username=roost]

  # It holds nothing that the database lacks, so it has no volume.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, ping]

  # Any service that speaks S3 will do.
  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -master.telemetry=false
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: roost
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?run make .env}
    volumes: [store:/data]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

volumes:
  postgres:
  store:
