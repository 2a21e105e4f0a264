#!/bin/sh
# nginx reads no environment variables, so its config is written at each boot.
set -eu
cat > nginx.conf <<EOF
daemon off;
user $(id -un) $(id -gn);
worker_processes 2;
pid nginx.pid;
error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { listen 127.0.0.1:$PORT; root public; }
}
EOF
PATH="$PATH:/usr/sbin" exec nginx -p "$PWD" -e stderr -c nginx.conf
