# shellcheck shell=sh
# Sourced from the project's root. Installs what is missing of the C toolchain, PostgreSQL and Rust, and sets PG_BIN.

RUST_MINOR=95
# Where conda-forge's packages go. PostgreSQL runs under another account for root, and must be able to read them.
if [ "$(id -u)" = 0 ]; then
    TOOLS=/opt/spillway-tools
else
    TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/spillway-tools
fi
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:$TOOLS/bin
export PATH

have() {
    command -v "$1" >/dev/null 2>&1
}

fail() {
    echo "$0: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# sudo may ask for a password only where someone can type it.
can_use_apt() {
    have apt-get || return 1
    [ "$(id -u)" = 0 ] || { have sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; }
}

apt_install() {
    # One unreachable repository fails the update, and need not stop the installation.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

conda_program() {
    command -v micromamba || command -v mamba || command -v conda
}

conda_install() {
    if [ -d "$TOOLS/conda-meta" ]; then action=install; else action=create; fi
    "$(conda_program)" "$action" --yes --quiet --prefix "$TOOLS" --override-channels --channel conda-forge "$@" >&2
}

# install_package WHAT DEBIAN_PACKAGE CONDA_PACKAGE
install_package() {
    echo "Installing $1" >&2
    if can_use_apt; then
        apt_install "$2"
    elif conda_program >/dev/null; then
        conda_install "$3"
    else
        fail "$1 is missing, and there is no apt-get with root or sudo, and no micromamba or conda." \
            "Install it (on Debian and Ubuntu: apt-get install $2) and run this again."
    fi
}

use_conda_libraries() {
    export PKG_CONFIG_PATH="$TOOLS/lib/pkgconfig" LD_RUN_PATH="$TOOLS/lib" CPATH="$TOOLS/include" LIBRARY_PATH="$TOOLS/lib"
}

# The newest folder that holds PostgreSQL 14 or later, with pgbench.
find_postgres() {
    found=
    for folder in "$TOOLS/bin" "$(dirname "$(command -v initdb || echo /)")" /usr/pgsql-*/bin /usr/lib/postgresql/*/bin; do
        if [ -x "$folder/initdb" ] && [ -x "$folder/pgbench" ] && [ -x "$folder/psql" ] &&
            [ "$("$folder/initdb" --version | sed 's/^[^0-9]*\([0-9]*\).*/\1/')" -ge 14 ]; then
            found=$folder
        fi
    done
    [ -n "$found" ] && echo "$found"
}

ensure_postgres() {
    if [ -n "${PG_BIN:-}" ]; then
        [ -x "$PG_BIN/initdb" ] || fail "PG_BIN is $PG_BIN, which has no initdb. Correct it, or unset it."
    else
        find_postgres >/dev/null || install_package "the PostgreSQL server" postgresql postgresql
        PG_BIN=$(find_postgres) || fail "PostgreSQL 14 or later is needed. Install it, and set PG_BIN to its bin folder."
    fi
    export PG_BIN
}

python_is_usable() {
    python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

# Only the tests need it, for the example.
ensure_python() {
    python_is_usable || install_package Python python3-venv python
    # conda-forge's must come before an older one of the system's.
    python_is_usable || PATH=$TOOLS/bin:$PATH
    scripts/python-env >/dev/null
}

# etcd's client needs it to build, with the .proto files that Debian packs apart.
ensure_protoc() {
    have protoc && [ -e "$(dirname "$(command -v protoc)")/../include/google/protobuf/descriptor.proto" ] && return
    install_package protoc protobuf-compiler libprotobuf
    ! can_use_apt || apt_install libprotobuf-dev
}

# The Db2 source links it, and SQLite's driver stands in for IBM's in the tests.
ensure_odbc() {
    pkg-config --exists odbc || install_package unixODBC unixodbc-dev unixodbc
    pkg-config --exists odbc || use_conda_libraries
    grep -qs '^\[SQLite3]' /etc/odbcinst.ini && return
    can_use_apt || fail "the tests need SQLite's ODBC driver. Install it (apt-get install libsqliteodbc) and run this again."
    apt_install libsqliteodbc
}

# Debian has no S3 server, so conda-forge's is used.
ensure_cluster_servers() {
    ensure_protoc
    have etcd || install_package etcd etcd-server etcd
    have weed && return
    conda_program >/dev/null ||
        fail "the tests need an S3 server. Install SeaweedFS's weed, or micromamba or conda, and run this again."
    echo "Installing SeaweedFS" >&2
    conda_install seaweedfs
}

ensure_java() {
    have javac || install_package "a JDK" default-jdk-headless openjdk
    have mvn || install_package Maven maven maven
}

# Apache Kafka, Debezium and Iceberg's Java library come through Maven. kcat reads topics back.
ensure_peers() {
    ensure_java
    have kcat || install_package kcat kcat kafkacat
    for peer in broker debezium iceberg; do
        scripts/java-env "$peer" >/dev/null
    done
}

# The console's tests drive it. conda-forge has none.
ensure_browser() {
    have chromedriver && return
    can_use_apt || fail "the tests need Chromium or Chrome, and its chromedriver on PATH. Install them and run this again."
    echo "Installing Chromium" >&2
    apt_install chromium chromium-driver fonts-dejavu-core
}

rust_is_recent() {
    minor=$(cargo --version 2>/dev/null | cut -d . -f 2)
    [ "${minor:-0}" -ge "$RUST_MINOR" ]
}

# A toolchain that is there already stays the user's default.
ensure_rust() {
    rust_is_recent && return
    if ! have rustup && ! can_use_apt && conda_program >/dev/null; then
        [ -x "$TOOLS/bin/cargo" ] || conda_install "rust>=1.$RUST_MINOR"
        PATH=$TOOLS/bin:$PATH
    else
        have rustup || install_rustup
        export RUSTUP_TOOLCHAIN="1.$RUST_MINOR.0"
        rustup toolchain list | grep -q "^$RUSTUP_TOOLCHAIN" ||
            rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
    fi
    rust_is_recent || fail "Rust 1.$RUST_MINOR or later is needed: see https://rustup.rs"
}

install_rustup() {
    have curl || install_package curl curl curl
    [ -e /etc/ssl/certs/ca-certificates.crt ] || ! can_use_apt || apt_install ca-certificates
    echo "Installing Rust" >&2
    installer=$(curl --proto '=https' --tlsv1.2 -fsSL https://sh.rustup.rs) ||
        fail "cannot download rustup. Install Rust 1.$RUST_MINOR or later and run this again."
    echo "$installer" | sh -s -- -y --no-modify-path --default-toolchain none >&2
}

have cc || install_package "a C compiler" build-essential c-compiler
# Kafka's client library is built with these.
have c++ || install_package "a C++ compiler" build-essential cxx-compiler
have make || install_package make make make
have pkg-config || install_package pkg-config pkg-config pkg-config
[ ! -d "$TOOLS/lib/pkgconfig" ] || pkg-config --exists openssl zlib || use_conda_libraries
pkg-config --exists openssl || install_package OpenSSL libssl-dev openssl
pkg-config --exists zlib || install_package zlib zlib1g-dev zlib
pkg-config --exists openssl zlib || use_conda_libraries
ensure_postgres
ensure_rust
