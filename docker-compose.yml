# docker compose up temporal            Temporal and its UI alone, for a laptop
# docker compose up --scale worker=3    everything; docs/production.md says how to sign in
#
# Every port is published on loopback only. Set the three passwords in .env before the first start.
# Neo4j will not start with a password of fewer than eight characters.
name: comitia

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 120s

x-comitia: &comitia
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - ${COMITIA_SQUADS:-./examples}:/squads:ro
    - comitia:/home/comitia/data
  depends_on:
    temporal: {condition: service_healthy}
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}
    qdrant: {condition: service_healthy}
    neo4j: {condition: service_healthy}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: comitia
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:-comitia-local}

x-environment: &environment
  TEMPORAL_ADDRESS: temporal:7233
  COMITIA_DATABASE_URL: postgresql://comitia:${POSTGRES_PASSWORD:-comitia-local}@postgres:5432/comitia
  COMITIA_ARTIFACTS_URL: s3://comitia
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ALLOW_HTTP: "true"
  QDRANT_URL: http://qdrant:6333
  NEO4J_URI: bolt://neo4j:7687
  NEO4J_PASSWORD: ${NEO4J_PASSWORD:-comitia-local}
  # Heartbeats cost nothing on this server, so a dead worker's calls can move on quickly.
  COMITIA_HEARTBEAT_TIMEOUT: ${COMITIA_HEARTBEAT_TIMEOUT:-3}
  # These pass through from your shell or .env, if they are set.
  ANTHROPIC_API_KEY:
  ANTHROPIC_AUTH_TOKEN:
  ANTHROPIC_BASE_URL:
  COMITIA_MODEL:
  COMITIA_MODEL_FAST:
  COMITIA_MODEL_STANDARD:
  COMITIA_MODEL_PREMIUM:
  COMITIA_MODEL_CLIENT:
  COMITIA_EMBEDDER:
  COMITIA_RERANKER:
  COMITIA_OUTAGE_WAIT:
  COMITIA_PUBLIC_URL:
  COMITIA_PRICES:
  COMITIA_WEBHOOK_URL:
  COMITIA_WEBHOOK_SECRET:
  COMITIA_NOTIFY:
  COMITIA_NOTIFY_PEOPLE:
  COMITIA_NOTIFY_CONTENT:
  COMITIA_GUARD_KEY:
  COMITIA_TRACE_CONTENT:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:

services:
  # One node on SQLite: it survives restarts, but not the loss of this machine.
  temporal:
    image: temporalio/temporal:1.9.1
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --port=7233
      - --ui-port=8233
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      - --sqlite-pragma=synchronous=FULL
      - --search-attribute=ComitiaSquad=Keyword
      - --search-attribute=ComitiaStatus=Keyword
      - --search-attribute=ComitiaRunId=Keyword
      - --dynamic-config-value=system.enableActivityEagerExecution=true
      - --dynamic-config-value=history.timerProcessorMaxTimeShift="250ms"
      - --dynamic-config-value=matching.enableFairness=true
      - --dynamic-config-value=frontend.enableServerVersionCheck=false
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]

  postgres:
    image: postgres:18.1
    environment:
      POSTGRES_USER: comitia
      POSTGRES_DB: comitia
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-comitia-local}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, comitia]

  # SeaweedFS makes the bucket at the first write.
  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0,
              -master.volumeSizeLimitMB=1024, -volume.max=0, -master.telemetry=false]
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  qdrant:
    image: qdrant/qdrant:v1.20.2
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    ports: ["127.0.0.1:6333:6333"]
    volumes: ["qdrant:/qdrant/storage"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # The image has no HTTP client.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/6333"]

  neo4j:
    image: neo4j:5.26.28
    environment:
      NEO4J_AUTH: neo4j/${NEO4J_PASSWORD:-comitia-local}
    ports: ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"]
    volumes: ["neo4j:/data"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7474"]

  # It publishes no port, so that it can be scaled. Prometheus reaches it on this network.
  worker:
    <<: *comitia
    command: [comitia, worker, /squads]
    environment:
      <<: [*environment, *s3-keys]
      COMITIA_METRICS_ADDRESS: 0.0.0.0:9464
    # Longer than COMITIA_DRAIN_TIMEOUT, so that calls in flight are recorded.
    stop_grace_period: 75s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/metrics')"]

  dashboard:
    <<: *comitia
    command: [comitia, serve, /squads, --no-worker, --no-link, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*environment, *s3-keys]
      COMITIA_TEMPORAL_UI: http://localhost:8233
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/api/health')"]

volumes:
  temporal:
  postgres:
  s3:
  qdrant:
  neo4j:
  comitia:
