# shellcheck shell=bash
# A PostgreSQL and an S3 server on loopback, which keep all they have in the folder $servers.
# Source it after scripts/lib.sh.

# Installs what is missing, and puts both on the PATH.
install_servers() {
  local initdb
  need curl curl
  need setpriv util-linux
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_package postgresql
  initdb=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
  need_conda minio minio-server
  PATH=${initdb%/*}:$PATH
}

# PostgreSQL refuses to run as root.
as_database_user() {
  local drop=()
  [ "$(id -u)" != 0 ] || drop=(setpriv --reuid postgres --regid postgres --clear-groups)
  "${drop[@]}" env -i -C / PATH="$PATH" "$@"
}

random_secret() {
  od -An -N24 -tx1 /dev/urandom | tr -d ' \n'
}

# Below the range of outgoing connections, one of which could take it during a restart.
free_port() {
  local port
  while port=$((20000 + RANDOM % 12000)) && grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do :; done
  echo "$port"
}

# use_servers FOLDER: exports what a worker needs. On first use it chooses the ports and the credentials.
use_servers() {
  mkdir -p "$1"
  servers=$(realpath "$1")
  [ -e "$servers/env" ] || create_servers
  set -a
  # shellcheck source=/dev/null
  . "$servers/env"
  set +a
}

create_servers() (
  umask 077
  local password port
  password=$(random_secret) port=$(free_port)
  chmod 711 "$servers"
  mkdir -p "$servers/s3" "$servers/postgres"
  [ "$(id -u)" != 0 ] || chown postgres: "$servers/postgres"
  as_database_user test -w "$servers/postgres" ||
    fail "PostgreSQL runs as the user postgres, who cannot enter $servers; choose another folder"
  as_database_user tee "$servers/postgres/password" <<<"$password" >/dev/null
  as_database_user initdb --no-sync --pgdata "$servers/postgres/data" --encoding UTF8 --no-locale \
    --username rutter --auth scram-sha-256 --pwfile "$servers/postgres/password" >/dev/null
  rm "$servers/postgres/password"
  cat >>"$servers/postgres/data/postgresql.conf" <<EOF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
max_connections = 800
EOF
  cat >"$servers/env" <<EOF
RUTTER_DATABASE_URL='postgresql://rutter:$password@127.0.0.1:$port/postgres?sslmode=disable'
RUTTER_BUCKET=s3://rutter/fleet
AWS_ENDPOINT=http://127.0.0.1:$(free_port)
AWS_ALLOW_HTTP=true
AWS_REGION=us-east-1
AWS_ACCESS_KEY_ID=rutter
AWS_SECRET_ACCESS_KEY=$(random_secret)
EOF
)

start_postgres() {
  as_database_user pg_ctl start --silent --pgdata "$servers/postgres/data" --log "$servers/postgres/log" </dev/null ||
    fail "PostgreSQL did not start; see $servers/postgres/log"
}

# stop_postgres MODE: `fast` is orderly, and `immediate` is a crash.
stop_postgres() {
  as_database_user pg_ctl status --pgdata "$servers/postgres/data" >/dev/null || return 0
  as_database_user pg_ctl stop --silent --pgdata "$servers/postgres/data" --mode "$1"
}

# The lock is held for as long as the server lives, so a stale pid is never signalled.
start_s3() {
  (
    umask 077
    exec 9>"$servers/s3/lock"
    flock --nonblock 9 || fail "MinIO already runs in $servers"
    # No secret goes on a command line, where other users could read it.
    local user=$AWS_ACCESS_KEY_ID password=$AWS_SECRET_ACCESS_KEY address=${AWS_ENDPOINT#http://} path=$PATH
    # shellcheck disable=SC2046 # Names hold no spaces.
    export -n $(compgen -e)
    PATH=$path HOME=$servers/s3 MINIO_ROOT_USER=$user MINIO_ROOT_PASSWORD=$password MINIO_UPDATE=off MINIO_BROWSER=off \
      setsid minio server --quiet --address "$address" "$servers/s3/data" </dev/null >>"$servers/s3/log" 2>&1 &
    echo $! >"$servers/s3/pid"
  )
  await "MinIO (see $servers/s3/log)" make_bucket
}

make_bucket() {
  local status
  status=$(curl --disable --silent --noproxy '*' --output /dev/null --write-out '%{http_code}' --config - \
    --aws-sigv4 "aws:amz:$AWS_REGION:s3" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
    --request PUT "$AWS_ENDPOINT/rutter" <<<"user = $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY")
  [[ $status == 200 || $status == 409 ]]
}

# stop_s3 SIGNAL
stop_s3() {
  flock --nonblock "$servers/s3/lock" true && return
  kill -s "$1" "$(<"$servers/s3/pid")"
  flock --timeout 30 "$servers/s3/lock" true || fail "MinIO did not stop"
}

start_servers() {
  start_postgres
  start_s3
}

stop_servers() {
  stop_s3 TERM
  stop_postgres fast
}

# For the length of a check: servers in a temporary folder, which the tests may restart.
start_test_servers() {
  install_servers
  scratch=$(mktemp -d)
  chmod 711 "$scratch"
  trap 'stop_test_servers' EXIT
  use_servers "$scratch/servers"
  start_servers
  export RUTTER_TEST_SERVERS=$servers
}

stop_test_servers() {
  if [ -n "${servers:-}" ]; then stop_s3 KILL && stop_postgres immediate; fi
  rm -rf "$scratch"
}
