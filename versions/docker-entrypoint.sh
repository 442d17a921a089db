#!/bin/sh
# The entry point of the walshadow-postgres images. It takes the official image's variables:
# POSTGRES_PASSWORD, _USER, _DB and _INITDB_ARGS (each also as NAME_FILE), _INITDB_WALDIR and
# _HOST_AUTH_METHOD. A new cluster runs the files in /docker-entrypoint-initdb.d.
set -eu

fail() {
    echo "error: $*" >&2
    exit 1
}

# Export NAME from itself, from the file that NAME_FILE names, or from a default.
settle() {
    value=$(printenv "$1" || :)
    file=$(printenv "$1_FILE" || :)
    if [ -n "$file" ]; then
        [ -z "$value" ] || fail "set $1 or $1_FILE, not both"
        value=$(cat "$file")
    fi
    export "$1=${value:-$2}"
    unset "$1_FILE"
}

sql() {
    psql --no-psqlrc --no-password -v ON_ERROR_STOP=1 --username "$POSTGRES_USER" "$@"
}

create_cluster() {
    if [ -z "$POSTGRES_PASSWORD" ] && [ "$auth_method" != trust ]; then
        fail "a new cluster needs POSTGRES_PASSWORD, or POSTGRES_HOST_AUTH_METHOD=trust"
    fi
    set -- --username "$POSTGRES_USER" ${POSTGRES_INITDB_WALDIR:+--waldir "$POSTGRES_INITDB_WALDIR"}
    printf '%s\n' "$POSTGRES_PASSWORD" | eval "initdb --pwfile=/dev/stdin \"\$@\" $POSTGRES_INITDB_ARGS"
    echo "host all all all $auth_method" >>"$PGDATA/pg_hba.conf"
}

# The server listens on its socket alone meanwhile, so that no client meets it half made.
fill_cluster() {
    export PGPASSWORD="$POSTGRES_PASSWORD"
    options=
    for option; do
        options="$options '$(printf %s "$option" | sed "s/'/'\\\\''/g")'"
    done
    pg_ctl --wait --options "$options -c listen_addresses=''" start
    sql --dbname postgres -v name="$POSTGRES_DB" <<'SQL'
select format('create database %I', :'name')
where not exists (select from pg_database where datname = :'name') \gexec
SQL
    for script in /docker-entrypoint-initdb.d/*; do
        case $script in
        *.sh) if [ -x "$script" ]; then "$script"; else bash -e "$script"; fi ;;
        *.sql) sql --dbname "$POSTGRES_DB" --file "$script" ;;
        *.sql.gz) gzip -dc "$script" | sql --dbname "$POSTGRES_DB" ;;
        esac
    done
    pg_ctl --wait --mode fast stop
}

case ${1-} in -*) set -- postgres "$@" ;; esac
[ "${1-}" = postgres ] || exec "$@"
for argument; do
    case $argument in -V | --version | '-?' | --help | --describe-config) exec "$@" ;; esac
done

settle POSTGRES_PASSWORD ""
settle POSTGRES_USER postgres
settle POSTGRES_DB "$POSTGRES_USER"
settle POSTGRES_INITDB_ARGS ""
auth_method=${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}

if [ "$(id -u)" = 0 ]; then
    for directory in "$PGDATA" ${POSTGRES_INITDB_WALDIR:+"$POSTGRES_INITDB_WALDIR"}; do
        mkdir -p "$directory"
        chown -R postgres:postgres "$directory"
        chmod 700 "$directory"
    done
    exec gosu postgres "$0" "$@"
fi

if [ ! -s "$PGDATA/PG_VERSION" ]; then
    create_cluster
    (shift && fill_cluster "$@")
    echo "PostgreSQL init process complete; ready for start up."
fi
exec "$@"
