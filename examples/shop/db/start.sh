#!/bin/bash
# Makes the database at the first start, under another name until it is whole.
set -e
if [ ! -d "$PGDATA" ]; then
  rm -rf "$PGDATA.new"
  initdb -D "$PGDATA.new" -E UTF8 --auth-local=peer --pwfile=<(echo "$POSTGRES_PASSWORD") --auth-host=scram-sha-256
  echo "host all all all scram-sha-256" >> "$PGDATA.new/pg_hba.conf"
  echo "CREATE DATABASE shop" | postgres --single -D "$PGDATA.new" postgres
  sync -f "$PGDATA.new" # a power cut or a failover keeps only what was synced
  mv "$PGDATA.new" "$PGDATA"
  sync "$(dirname "$PGDATA")"
fi
exec postgres -c listen_addresses='*'
