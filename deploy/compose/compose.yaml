# Start this with ./up, which writes the secrets and this machine's facts into .env.
name: mlproctor

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  logging: {driver: json-file, options: {max-size: 20m, max-file: "5"}}

x-proctor: &proctor
  <<: *confined
  image: mlproctor:local
  pull_policy: never

x-checks: &checks {interval: 5s, timeout: 10s, retries: 6, start_period: 90s}

x-serving: &serving
  <<: *proctor
  restart: unless-stopped
  # Each has a volume there instead, since what passes through /tmp can be larger than memory.
  tmpfs: []
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python3
      - -ISc
      - |
        import socket
        monitor = socket.create_connection(("127.0.0.1", 9750))
        monitor.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
        answer = monitor.makefile().read()
        print(answer)
        raise SystemExit(answer.split()[1] != "200")

x-migrated: &migrated
  migrate: {condition: service_completed_successfully}
  redis: {condition: service_healthy}

x-monitor: &monitor
  PROCTOR_MONITOR_HOST: 0.0.0.0
  PROCTOR_MONITOR_PORT: 9750
  PROCTOR_LOG_FORMAT:

x-policy: &policy
  PROCTOR_ALLOW_SMALL_NODES: ${PROCTOR_ALLOW_SMALL_NODES:-true}
  PROCTOR_BEGIN_WITHOUT_WORKERS:
  PROCTOR_POOL_LIVE_RUNS:
  PROCTOR_TEAM_LIVE_RUNS:
  PROCTOR_TEAM_RUNNING_JOBS:
  PROCTOR_LEASE_SECONDS:
  PROCTOR_AUTOSAVE_SECONDS:
  PROCTOR_KEEP_SUPERSEDED:
  PROCTOR_RETENTION_DAYS:
  PROCTOR_LISTED_FILES:
  PROCTOR_TIER_RUNTIMES:
  PROCTOR_PLATFORM_PATIENCE_SECONDS:
  PROCTOR_OFFICIAL_PATIENCE_SECONDS:
  # Only that Kaggle can be reached. The credentials go to the broker alone.
  PROCTOR_PLATFORMS: '["grader"${PROCTOR_KAGGLE_TOKEN:+,"kaggle"}${PROCTOR_KAGGLE_KEY:+,"kaggle"}]'

x-storage: &storage
  PROCTOR_DATABASE_URL: postgresql://proctor:${SECRET_DATABASE_PASSWORD:?run ./up}@postgres:5432/proctor
  PROCTOR_BLOB_URL: s3://mlproctor
  PROCTOR_S3_ENDPOINT: http://s3:9000
  AWS_ACCESS_KEY_ID: proctor
  AWS_SECRET_ACCESS_KEY: ${SECRET_S3_PASSWORD:?run ./up}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-queue: &queue
  PROCTOR_QUEUE_URL: redis://:${SECRET_QUEUE_PASSWORD:?run ./up}@redis:6379/0

# The engine resolves the paths that the worker asks it to mount, so the worker has its folder where the engine does.
x-worker-folder: &worker-folder ${WORKER_FOLDER:-${ENGINE_ROOT:?run ./up}/volumes/${COMPOSE_PROJECT_NAME}_worker/_data}
x-worker-volume: &worker-volume ${WORKER_FOLDER:-worker}:${WORKER_FOLDER:-${ENGINE_ROOT}/volumes/${COMPOSE_PROJECT_NAME}_worker/_data}

services:
  postgres:
    <<: *confined
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    user: postgres
    environment:
      POSTGRES_USER: proctor
      POSTGRES_DB: proctor
      POSTGRES_PASSWORD: ${SECRET_DATABASE_PASSWORD:?run ./up}
      PGDATA: /var/lib/postgresql/data/cluster
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    shm_size: 256m
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    stop_grace_period: 1m
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, proctor]

  redis:
    <<: *confined
    image: ${REDIS_IMAGE:-redis:8}
    restart: unless-stopped
    user: "999:999"
    # Through a file, because anyone on the host can read a command line.
    entrypoint:
      - sh
      - -c
      - echo "requirepass $$REDISCLI_AUTH" > /tmp/redis.conf && exec redis-server /tmp/redis.conf --save ""
    environment:
      REDISCLI_AUTH: ${SECRET_QUEUE_PASSWORD:?run ./up}
    # Over the image's own volume, which `down` would leave behind.
    tmpfs: [/tmp, "/data:mode=1777"]
    networks: [storage]
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -e, ping]

  s3:
    <<: *confined
    # Any image with bash that takes MinIO's `server` command will do.
    image: ${S3_IMAGE:-pgsty/silo:RELEASE.2026-08-06T00-00-00Z}
    restart: unless-stopped
    user: "10001:10001"
    # Through the image's own entry point, since Silo and MinIO name their program differently.
    command: [server, /data/objects, --quiet]
    environment:
      HOME: /tmp
      MINIO_ROOT_USER: proctor
      MINIO_ROOT_PASSWORD: ${SECRET_S3_PASSWORD:?run ./up}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: [{type: volume, source: blobs, target: /data, volume: {nocopy: true}}]
    networks: [storage]
    depends_on:
      prepare: {condition: service_completed_successfully}
    healthcheck:
      <<: *checks
      # Not every MinIO image has curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/9000
          && printf 'GET /minio/health/ready HTTP/1.0\r\nHost:s3\r\n\r\n' >&3
          && read -r _ status _ <&3 && [ "$$status" = 200 ]

  # Builds the jobs' runtime, and gives two new volumes to the user that needs them.
  prepare:
    <<: *confined
    image: mlproctor-runtime-cpu:local
    pull_policy: never
    build:
      context: ../..
      dockerfile: deploy/images/runtime-cpu.Dockerfile
      args: {BASE_IMAGE: "${RUNTIME_BASE_IMAGE:-python:3.11-slim}"}
    user: "0:0"
    cap_add: [CHOWN]
    command: [chown, "10001:10001", /blobs, *worker-folder]
    volumes: ["blobs:/blobs", *worker-volume]
    network_mode: none

  migrate:
    <<: *proctor
    build:
      context: ../..
      dockerfile: deploy/images/service.Dockerfile
      args: {BASE_IMAGE: "${SERVICE_BASE_IMAGE:-python:3.11-slim}"}
    command: [migrate]
    environment:
      <<: *storage
      PROCTOR_LOG_SECRET: ${SECRET_LOG_SECRET:?run ./up}
      PROCTOR_OPERATOR_TOKEN: ${SECRET_OPERATOR_TOKEN:?run ./up}
      PROCTOR_POOL_TOKEN: ${SECRET_POOL_TOKEN:?run ./up}
      PROCTOR_LOG_ORIGIN:
    networks: [storage]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  gateway:
    <<: *serving
    command: [gateway, --host, 0.0.0.0, --port, "8750"]
    stop_grace_period: 30s
    environment:
      <<: [*monitor, *policy, *storage, *queue]
      PROCTOR_GRANT_KEY: ${SECRET_GRANT_KEY:?run ./up}
      PROCTOR_LOG_SECRET: ${SECRET_LOG_SECRET:?run ./up}
      PROCTOR_PREVIOUS_LOG_SECRET:
      PROCTOR_GRADER_URL: ${GRADER_PUBLIC_URL:-http://127.0.0.1:${GRADER_PORT:-8751}}
      PROCTOR_MODEL_PROXY_URL: http://broker:8752
    volumes: ["gateway-tmp:/tmp"]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8750}:8750"]
    networks: [front, storage, work]
    depends_on: *migrated

  controller:
    <<: *serving
    command: [controller]
    environment:
      <<: [*monitor, *policy, *storage, *queue]
    volumes: ["controller-tmp:/tmp"]
    networks: [storage]
    depends_on: *migrated

  broker:
    <<: *serving
    command: [broker, --host, 0.0.0.0, --port, "8752"]
    stop_grace_period: 30s
    # The models' keys, under whatever names `proctor model add --key-env` was given.
    env_file: [{path: "${MODEL_KEYS_FILE:-models.env}", required: false}]
    environment:
      <<: [*monitor, *policy, *storage, *queue]
      PROCTOR_GRADER_URL: http://grader:8751
      PROCTOR_GRADER_TOKEN: ${SECRET_GRADER_TOKEN:?run ./up}
      PROCTOR_KAGGLE_TOKEN:
      PROCTOR_KAGGLE_USERNAME:
      PROCTOR_KAGGLE_KEY:
      PROCTOR_KAGGLE_TIMEOUT_SECONDS:
      PROCTOR_KAGGLE_POLL_SECONDS:
      PROCTOR_KAGGLE_DOUBT_SECONDS:
      PROCTOR_KAGGLE_NOTEBOOK_SECONDS:
      PROCTOR_KAGGLE_NOTEBOOK_WAIT_SECONDS:
      PROCTOR_KAGGLE_ACCELERATOR:
      PROCTOR_KAGGLE_ZIP_ABOVE_BYTES:
    volumes: ["broker-tmp:/tmp"]
    networks: [grading, storage]
    depends_on: *migrated

  grader:
    <<: *serving
    command: [grader, --host, 0.0.0.0, --port, "8751"]
    environment:
      <<: *monitor
      PROCTOR_GRADER_FOLDER: /var/lib/mlproctor/grader
      PROCTOR_GRANT_KEY: ${SECRET_GRANT_KEY:?run ./up}
      PROCTOR_GRADER_TOKEN: ${SECRET_GRADER_TOKEN:?run ./up}
    volumes: ["grader-tmp:/tmp", "grader:/var/lib/mlproctor"]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:${GRADER_PORT:-8751}:8751"]
    networks: [grading]

  # For `docker compose run maintenance backup` and `restore`. It alone sees both the stores and the labels.
  maintenance:
    <<: *proctor
    profiles: [maintenance]
    environment: *storage
    volumes: ["grader:/var/lib/mlproctor"]
    networks: [storage]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  starters:
    <<: *proctor
    command: [task, add-starters, --unless-revoked]
    environment:
      PROCTOR_URL: http://gateway:8750
      PROCTOR_TOKEN: ${SECRET_OPERATOR_TOKEN:?run ./up}
      PROCTOR_GRADER_URL: http://grader:8751
    networks: [front, grading]
    depends_on:
      gateway: {condition: service_healthy}
      grader: {condition: service_healthy}

  worker:
    <<: *serving
    command: [worker]
    # Its name finds the containers that an earlier life left behind.
    hostname: ${COMPOSE_PROJECT_NAME}-worker
    group_add: ["${ENGINE_GROUP:?run ./up}"]
    environment:
      <<: *monitor
      PROCTOR_URL: http://gateway:8750
      PROCTOR_POOL_TOKEN: ${SECRET_POOL_TOKEN:?run ./up}
      PROCTOR_WORKER_FOLDER: *worker-folder
      PROCTOR_SANDBOX: docker
      DOCKER_HOST: unix:///run/engine.sock
      PROCTOR_RUNTIME_IMAGE: ${PROCTOR_RUNTIME_IMAGE:-mlproctor-runtime-cpu:local}
      PROCTOR_RUNTIME_IMAGES:
      PROCTOR_AGENT_IMAGES:
      PROCTOR_DOCKER_RUNTIME:
      PROCTOR_POOLS:
      PROCTOR_SLOTS:
      PROCTOR_DATA_CACHE_MIB:
      PROCTOR_CHECKOUT_CACHE_MIB:
      PROCTOR_DRAIN_SECONDS:
    volumes: ["worker-tmp:/tmp", *worker-volume, "${ENGINE_SOCKET:?run ./up}:/run/engine.sock"]
    networks: [work]
    stop_grace_period: ${WORKER_GRACE_PERIOD:-2m}
    depends_on:
      prepare: {condition: service_completed_successfully}
      # Also because `up --wait` takes the end of a container that nothing waits for as a failure.
      starters: {condition: service_completed_successfully}

networks:
  storage: {internal: true}
  work: {internal: true}
  # These two have a way out, which publishing a port needs. The broker reaches Kaggle and models by the second.
  front: {}
  grading: {}

volumes:
  database: {}
  blobs: {}
  grader: {}
  worker: {}
  gateway-tmp: {}
  controller-tmp: {}
  broker-tmp: {}
  grader-tmp: {}
  worker-tmp: {}
