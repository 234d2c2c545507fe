# Requires POSTGRES_PASSWORD and REDIS_PASSWORD in .env. See docs/operations.md.
name: retina

x-retina: &retina
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - {path: .env, required: false}
  # These take precedence over .env, because they name the containers and mounts of this file.
  environment:
    RETINA_DATA_DIR: /data
    RETINA_MODELS: ${RETINA_MODELS:+/models}
    RETINA_DATABASE_URL: postgresql://retina:${POSTGRES_PASSWORD:?set it in .env}@postgres/retina
    RETINA_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis/0
    RETINA_WORKERS: ${RETINA_WORKERS:-}
    TZ: ${TZ:-UTC}
  volumes:
    - files:/data
    - ${RETINA_MODELS:-empty}:/models:ro
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  migrate:
    <<: *retina
    command: [retina, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *retina
    command: [retina, serve, --host, 0.0.0.0]
    ports:
      - "${RETINA_PUBLISH:-127.0.0.1:8000}:8000"
    stop_grace_period: 20s
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:8000/readyz', timeout=12, trust_env=False).raise_for_status()"]
      interval: 15s
      timeout: 15s
      start_period: 30s

  worker:
    <<: *retina
    command: [retina, worker, --heartbeat, /home/retina/heartbeat]
    stop_grace_period: 2m
    # Only the worker depends on Redis: the API accepts uploads without it.
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_started}
    healthcheck:
      test: [CMD-SHELL, "find /home/retina/heartbeat -mmin -1 | grep -q ."]
      interval: 30s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    user: postgres
    environment:
      POSTGRES_USER: retina
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Uses TCP, because initialization runs a temporary server that listens only on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, retina]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7.2
    restart: unless-stopped
    user: redis
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes:
      - broker:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  files:
  database:
  broker:
  empty:  # mounted at /models when RETINA_MODELS is not set
