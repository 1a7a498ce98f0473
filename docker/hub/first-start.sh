#!/bin/sh
# PostgreSQL's image runs this once, as the server's user, before it opens its port.
set -eu
cd "$PGDATA"

case $SHIFTWATCH_HUB_NAME in
*[!0-9.]*) name=DNS:$SHIFTWATCH_HUB_NAME ;;
*) name=IP:$SHIFTWATCH_HUB_NAME ;;
esac
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
    -subj /CN=shiftwatch-hub -addext "subjectAltName=$name" -keyout server.key -out server.crt
chmod 600 server.key

psql --set ON_ERROR_STOP=1 --username postgres <<'SQL'
CREATE ROLE shiftwatch LOGIN CREATEROLE;
CREATE DATABASE shiftwatch OWNER shiftwatch;
ALTER SYSTEM SET ssl = on;
ALTER SYSTEM SET shared_buffers = '512MB';
SQL

# Only the web container shares the socket. The network admits only gateways, over TLS: the owner
# is rejected by name, because PostgreSQL can count it as a member of the roles that it creates.
cat >pg_hba.conf <<'RULES'
local    all         postgres                  peer
local    shiftwatch  shiftwatch                trust
host     all         shiftwatch           all  reject
hostssl  shiftwatch  +shiftwatch_gateway  all  scram-sha-256
RULES
