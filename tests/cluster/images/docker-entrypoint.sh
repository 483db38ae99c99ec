#!/usr/local/bin/dumb-init /bin/sh
# shellcheck shell=sh
# The chart runs `docker-entrypoint.sh consul agent FLAGS...`. Chart 1.x sets two
# keys that Consul 1.7 rejects, ports.grpc_tls and limits.request_limits; both are
# set to "off", so dropping them changes nothing. Chart 0.4x passes through as is.
set -e
[ "$1 $2" = "consul agent" ] || exec "$@"

for arg; do
  shift
  case $arg in
    -hcl=*grpc_tls*)
      arg=$(echo "$arg" | sed 's/, *grpc_tls = -1//')
      ;;
    -config-dir=/consul/config)
      if grep -qs grpc_tls /consul/config/server.json; then
        mkdir -p /tmp/config
        cp /consul/config/*.json /tmp/config/
        sed -i -e '/"grpc_tls": -1,/d' -e '/"request_limits"/,/}/d' /tmp/config/server.json
        arg=-config-dir=/tmp/config
      fi
      ;;
  esac
  set -- "$@" "$arg"
done

# Clients and servers are installed together, and the first join usually comes too early.
exec "$@" -retry-interval=2s -hcl='disable_update_check = true'
