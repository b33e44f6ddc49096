# Needs a .env file: see docker/env.example.
name: d2po

x-environment: &environment
  D2PO_DATABASE_URL: postgresql://d2po:${POSTGRES_PASSWORD:?see docker/env.example}@postgres/d2po
  D2PO_BROKER_URL: redis://:${REDIS_PASSWORD:?see docker/env.example}@redis
  D2PO_STORAGE_URL: s3://d2po
  D2PO_JUDGES: ${D2PO_JUDGES:-}
  D2PO_SCORERS: ${D2PO_SCORERS:-}
  D2PO_BUCKETS: ${D2PO_BUCKETS:-}
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: d2po
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see docker/env.example}

x-d2po: &d2po
  build: {context: ., dockerfile: docker/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
    seaweedfs: {condition: service_healthy}

x-checks: &checks {interval: 10s, timeout: 10s, retries: 6, start_period: 30s}

x-worker: &worker
  <<: *d2po
  command: [worker]
  environment:
    <<: *environment
    HF_TOKEN: ${HF_TOKEN:-}
  volumes: ["worker:/var/lib/d2po"]
  stop_grace_period: 150s # longer than D2PO_SHUTDOWN_GRACE_SECONDS, in which running jobs checkpoint
  healthcheck:
    <<: *checks
    test: [CMD, d2po, worker, --check]

services:
  api:
    <<: *d2po
    command: [api, --host, 0.0.0.0]
    environment:
      <<: *environment
      D2PO_API_KEY: ${D2PO_API_KEY:?see docker/env.example}
      D2PO_MLFLOW_URL: ${D2PO_MLFLOW_URL:-}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  migrate:
    <<: *d2po
    command: [migrate]
    restart: "no"
    environment: *environment
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15-bookworm
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: d2po
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, d2po]

  redis:
    image: redis:7-bookworm
    user: redis
    restart: unless-stopped
    # It carries only wake-ups, so it keeps nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  seaweedfs:
    build: {context: ., dockerfile: docker/seaweedfs.Dockerfile}
    restart: unless-stopped
    init: true
    environment:
      AWS_ACCESS_KEY_ID: d2po
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY}
    volumes: ["seaweedfs:/var/lib/seaweedfs"]
    healthcheck:
      <<: *checks
      test:
        - CMD-SHELL
        - wget -qO /dev/null http://127.0.0.1:8333/healthz && wget -qO /dev/null http://127.0.0.1:8888/buckets/d2po/

volumes:
  postgres:
  seaweedfs:
  worker:
