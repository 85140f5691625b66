# shellcheck shell=bash
# Sourced by the other scripts: finds or installs Postgres, and starts a throwaway cluster.

as_root() {
  if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

# install_package DEBIAN_NAME FEDORA_NAME HOMEBREW_NAME
install_package() {
  echo "Installing $1" >&2
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
  elif command -v dnf >/dev/null; then
    as_root dnf install -y -q "$2"
  elif command -v brew >/dev/null; then
    brew install "$3"
  else
    echo "No apt-get, dnf or brew here: install $1 yourself, and run this again." >&2
    return 1
  fi >&2
}

postgres_folder() {
  local initdb
  for initdb in /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb /opt/homebrew/opt/postgresql@*/bin/initdb \
    /usr/local/opt/postgresql@*/bin/initdb "$(command -v initdb)"; do
    if [[ -x $initdb ]]; then dirname "$initdb"; fi
  done | tail -n 1
}

# Prints the folder of a Postgres that has pgvector, if there is one or conda-forge can give one.
pgvector_folder() {
  local own
  own=$(postgres_folder)
  if [[ -n $own && -e $("$own/pg_config" --sharedir 2>/dev/null)/extension/vector.control ]]; then
    echo "$own"
    return
  fi
  # Not under target/, which the user that Postgres runs as may be unable to reach.
  local prefix=/tmp/heddle-pgvector-$EUID
  if [[ ! -e $prefix/share/extension/vector.control ]] && command -v micromamba >/dev/null; then
    echo "Installing Postgres with pgvector in $prefix" >&2
    micromamba create --yes --quiet --always-copy --prefix "$prefix" --channel conda-forge postgresql 'pgvector>=0.8' >&2
  fi
  if [[ -O $prefix && -e $prefix/share/extension/vector.control ]]; then echo "$prefix/bin"; fi
}

# in_cluster DATA_FOLDER PROGRAM ARGUMENTS. Postgres refuses to run as root.
in_cluster() {
  local command=("$1/bin/$2" -D "$1/cluster" "${@:3}")
  if [[ $EUID == 0 ]]; then command=(runuser -u nobody -- "${command[@]}"); fi
  (cd / && "${command[@]}" >/dev/null)
}

CLUSTERS=()

stop_postgres() {
  local data
  for data in "${CLUSTERS[@]}"; do
    in_cluster "$data" pg_ctl stop -m immediate 2>/dev/null || true
    rm -rf "$data"
  done
}

# start_postgres "SERVER OPTIONS" [FOLDER]: sets POSTGRES_URL, and stops the cluster when the script exits.
start_postgres() {
  [[ -n ${2:-$(postgres_folder)} ]] || install_package postgresql postgresql-server postgresql@17
  local data password port
  data=$(mktemp -d /tmp/heddle-postgres.XXXXXX)
  CLUSTERS+=("$data")
  trap stop_postgres EXIT
  password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  echo "$password" >"$data/password"
  if [[ $EUID == 0 ]]; then chown -R nobody "$data"; fi
  ln -s "${2:-$(postgres_folder)}" "$data/bin"
  # The plain method, because SCRAM takes a debug build a tenth of a second for each connection.
  in_cluster "$data" initdb -U heddle -A password --pwfile "$data/password" -E UTF8 --no-locale --no-sync
  for _ in 1 2 3 4 5; do
    port=$((20000 + RANDOM % 10000))
    if in_cluster "$data" pg_ctl start -w -l "$data/log" -o "-h 127.0.0.1 -p $port -k $data $1"; then
      export POSTGRES_URL="postgres://heddle:$password@127.0.0.1:$port/postgres"
      return
    fi
  done
  cat "$data/log" >&2
  return 1
}
