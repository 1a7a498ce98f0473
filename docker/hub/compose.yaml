# SHIFTWATCH_HUB_NAME=hub.example.org docker compose up --detach
name: shiftwatch-hub

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      SHIFTWATCH_HUB_NAME: ${SHIFTWATCH_HUB_NAME:?set it to the name or IPv4 address by which gateways reach this machine}
      # Only until first-start.sh has replaced pg_hba.conf, which is before the port opens.
      POSTGRES_HOST_AUTH_METHOD: trust
      POSTGRES_INITDB_ARGS: --auth-host=reject
    ports:
      - ${SHIFTWATCH_HUB_PORT:-5432}:5432
    volumes:
      - ./first-start.sh:/docker-entrypoint-initdb.d/first-start.sh:ro
      - database:/var/lib/postgresql/data
      - socket:/var/run/postgresql
    shm_size: 256m
    healthcheck:
      # Over TCP, which stays closed during the first start.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 60s
    logging:
      driver: local

  page:
    build:
      context: ../..
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    init: true
    hostname: ${SHIFTWATCH_HUB_NAME}
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      SHIFTWATCH_DATABASE: postgresql://shiftwatch@/shiftwatch
      SHIFTWATCH_HUB_HOST: ${SHIFTWATCH_HUB_NAME}:${SHIFTWATCH_HUB_PORT:-5432}
      TZ: ${TZ:-UTC}
    entrypoint: [sh, -c]
    command: ["shiftwatch hub init && exec shiftwatch serve --listen 0.0.0.0:8470"]
    ports:
      - ${SHIFTWATCH_LISTEN:-127.0.0.1:8470}:8470
    volumes:
      - logins:/var/lib/shiftwatch
      - socket:/var/run/postgresql
    healthcheck:
      test: [CMD, shiftwatch, status]
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  database:
  logins:
  socket:
