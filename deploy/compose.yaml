# A fleet on one Docker host. docs/fleet-operations.md says what to prepare.
name: rutter

x-rutter: &rutter
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    RUTTER_DATABASE_URL: postgresql://rutter:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/rutter?sslmode=disable
    RUTTER_BUCKET: s3://rutter/fleet
    AWS_ENDPOINT: http://s3:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: rutter
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in deploy/.env}
  depends_on:
    postgres: { condition: service_healthy }
    s3: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9090/readyz"]
    interval: 10s
  cap_drop: [ALL]
  restart: unless-stopped

services:
  gateway:
    <<: *rutter
    command:
      - gateway
      - --listen=0.0.0.0:7443
      - --name=${GATEWAY_NAME:-localhost}
      - --tls-cert=/etc/rutter/tls/tls.crt
      - --tls-key=/etc/rutter/tls/tls.key
      - --monitor=0.0.0.0:9090
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:7443:7443"]
    volumes:
      - ./tls:/etc/rutter/tls:ro
      - ./kubernetes/config.toml:/var/lib/rutter/config.toml:ro
    security_opt: [no-new-privileges]

  worker:
    <<: *rutter
    command: [worker, --capacity=16, --drain-seconds=60, --monitor=0.0.0.0:9090]
    deploy: { replicas: 2 }
    env_file: [{ path: keys.env, required: false }]
    volumes: ["./kubernetes/config.toml:/var/lib/rutter/config.toml:ro"]
    stop_grace_period: 90s
    # The sandbox makes namespaces and mounts its own /proc, which Docker's defaults forbid.
    security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

  postgres:
    image: postgres:15
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: rutter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rutter]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    image: ${S3_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    # On a single drive, a folder is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/rutter && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: rutter
      MINIO_ROOT_PASSWORD: ${S3_SECRET}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  s3:
