# One host. In this folder:
#   for name in TERRACE_CLUSTER_TOKEN TERRACE_API_KEY; do echo "$name=$(openssl rand -hex 32)"; done > .env
#   docker compose up --build --wait --scale decode=2
#
# Only prefill and decode scale. A variable without a value is passed on if .env or the shell sets it.
name: terrace

x-environment: &environment
  TERRACE_CLUSTER_TOKEN: ${TERRACE_CLUSTER_TOKEN:?set it in .env}
  TERRACE_HOST: 0.0.0.0

x-model: &model
  TERRACE_MODEL: ${TERRACE_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
  TERRACE_REVISION:
  HF_TOKEN:

x-healthcheck: &healthcheck
  test: [CMD, curl, -fsS, http://127.0.0.1:7010/ready]
  interval: 5s
  start_period: 30m # the first start downloads the model

x-terrace: &terrace
  build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  # With the host's search domains, a stopped service's name could find another machine.
  dns_search: .
  healthcheck: *healthcheck

# Nodes have no memory limit, because the store's RAM is charged to whichever process touches it first.
x-node: &node
  <<: *terrace
  environment:
    <<: [*environment, *model]
    TERRACE_STORE: store:7000
    # Automatic budgets come from free memory, which every container would count as its own.
    TERRACE_DEVICE_CACHE: ${TERRACE_DEVICE_CACHE:-1GiB}
    TERRACE_CONTEXT_LENGTH:
    TERRACE_CPU_THREADS:
    TERRACE_KV_CACHE_DTYPE:
  volumes:
    - pages:/var/lib/terrace:ro # for store.sock, which must have the same path as in the store
    - models:/var/cache/terrace
  depends_on: [store]
  stop_grace_period: 40s

services:
  store:
    <<: *terrace
    command: [store, --port=7000, --metrics-port=7010, --page-port=7020, --shutdown-timeout=60s]
    environment:
      <<: *environment
      TERRACE_RAM_CACHE: ${TERRACE_RAM_CACHE:-2GiB}
      TERRACE_DISK_CACHE:
    # The store waits for a failed node to exit before it reuses that node's shared memory.
    # Before Linux 6.5, it can watch only processes that it sees.
    pid: host
    volumes:
      - pages:/var/lib/terrace
    stop_grace_period: 70s

  prefill:
    <<: *node
    command: [prefill, --port=7000, --metrics-port=7010, --shutdown-timeout=30s]

  decode:
    <<: *node
    command: [decode, --port=7000, --metrics-port=7010, --shutdown-timeout=30s]

  gateway:
    <<: *terrace
    command: [gateway, --port=8000, --store=dns:store:7000, --prefill=dns:prefill:7000, --decode=dns:decode:7000, --shutdown-timeout=30s]
    environment:
      <<: [*environment, *model]
      TERRACE_API_KEY: ${TERRACE_API_KEY:?set it in .env}
      TERRACE_ADMIN_API_KEY:
    ports:
      - ${API_ADDRESS:-127.0.0.1:8000}:8000
    volumes:
      - models:/var/cache/terrace
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsS, http://127.0.0.1:8000/ready]
    depends_on: [decode] # so that it stops first, and its requests can finish
    stop_grace_period: 40s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    dns_search: .
    secrets: [cluster-token]
    ports:
      - ${PROMETHEUS_ADDRESS:-127.0.0.1:9090}:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus

secrets:
  cluster-token:
    environment: TERRACE_CLUSTER_TOKEN

volumes:
  pages:
  models:
  metrics:
