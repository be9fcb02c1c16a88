# Run these through ./x, which first gets what the build needs.

set positional-arguments

target := env("CARGO_TARGET_DIR", "target")
python := env("WEFT_TOOLS", target) / "python/bin"
synadm := env("WEFT_TOOLS", target) / "synadm"
synapse := env("WEFT_TOOLS", target) / "synapse"
old_synapse := env("WEFT_TOOLS", target) / "synapse-old"
sim := "--locked --release --package weft-sim --config sim/release.toml"
search := sim + " --config sim/search.toml"
puppet := absolute_path(join(target, "rust-sdk"))

# List the recipes.
default:
    @just --list

# Run a homeserver; with no arguments, on the built-in defaults.
serve *args:
    cargo run --locked --release --package weft-server -- serve "$@"

# Leave release `weft` and `weft-sim` in the target directory.
build:
    cargo build --locked --release --package weft-server
    cargo build {{ sim }}

# Run the test suite.
test *args:
    cargo test --locked --workspace "$@"

# Debug `weft` and `weft-sim`, as the tests build them. `cargo build` would compile many dependencies a second time.
_weft:
    @cargo test --quiet --locked --workspace --test server --test sim --no-run

# Hold the room core against the oracle on `count` generated DAGs, from seed `first` on.
dags count="1000000" first="0":
    WEFT_DAGS="$1" WEFT_FIRST_SEED="$2" cargo test --locked --release --package weft-oracle --test oracle -- --ignored --nocapture many_dags

# Run fresh chaos, hub, wild or cluster seeds for a time. Each failure is shrunk, and its plan and its page go to the folder `out`.
chaos time="30m" out=(target / "chaos") first=`date +%s000` profile="chaos":
    cargo run {{ search }} -- explore --profile "$4" --seeds "$3.." --for "$1" --max-failures 10 --out "$2"

# Find and shrink each planted bug, from seed `first` on, with a minute for the search.
plants out=(target / "plants") first=`date +%s000`:
    cargo build {{ search }}
    sim/plants.sh {{ target }}/release/weft-sim "$1" "$2"

# Report which of a sample of mechanical mutants the simulator kills. `--help` lists the options.
mutants *args: _measure
    @{{ target }}/release/weft-measure mutants --config sim/search.toml "$@"

# Report the lines of the actor crates that simulation runs. `--help` lists the options.
sim-coverage *args: _measure
    @{{ target }}/release/weft-measure coverage "$@"

# It spends its time waiting for cargo and the simulator, so it is not optimised.
_measure:
    @cargo build --quiet --locked --release --package weft-measure --config profile.release.opt-level=0

# Time merges against the oracle, and appends against the length of the log.
bench-merge:
    cargo bench --locked --package weft-oracle --bench merge

# Hold the DAG files in fixtures/ against their answers; takes --update, --fixture NAME and --watch.
fixtures *args: _weft
    {{ target }}/debug/weft-sim fixtures "$@"

# Hold a folder of DAG files against the answers that another implementation gave.
corpus dir: (fixtures "--dir" dir)

# Hold what is stored, handed out and sent against fixtures/conformance.toml.
conformance *args: _weft
    {{ target }}/debug/weft-sim conformance "$@"

# Accept a change of stored or sent bytes. It prints the labels that the commit must carry.
conformance-update: (conformance "--update")

# Check that each commit that changed a commitment carries its label.
conformance-labels:
    sim/labels.sh

# Write the kept store of the current format again.
store-update:
    cargo test --locked --workspace --test server -- --ignored kept_store::regenerate

# Run the server's tests, and hold every answer that they get against the schemas in a copy of the Matrix spec.
schema-check spec record="": _python-tools
    #!/usr/bin/env bash
    set -euo pipefail
    {{ python }}/pytest --quiet server/external/schema
    record=$2
    if [ -z "$record" ]; then
        record=$(mktemp) && trap 'rm -f "$record"' EXIT
        WEFT_EXCHANGES=$record cargo test --locked --workspace --test server
    fi
    {{ python }}/python server/external/schema/check.py "$1" "$record"

# Check formatting and lints on all code, tests too.
lint:
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- --deny warnings

# Lint all Python, and check the types of all but its tests.
lint-python: _bridge-tools
    {{ python }}/ruff format --check .
    {{ python }}/ruff check .
    {{ python }}/mypy $(git ls-files '*.py' ':!*/test_*')

# Check the GitHub workflows.
lint-workflows:
    @test -x "$WEFT_TOOLS/actionlint/bin/actionlint" || micromamba create --yes --quiet --prefix "$WEFT_TOOLS/actionlint" --override-channels --channel conda-forge actionlint=1.7.12
    "$WEFT_TOOLS/actionlint/bin/actionlint" .github/workflows/*.yml

_python-tools:
    @test -x {{ python }}/pip || python3 -m venv {{ python }}/..
    @{{ python }}/pip install --quiet --disable-pip-version-check mypy==2.5.0 pytest==9.2.0 ruff==0.17.8 \
        jsonschema==4.26.0 PyYAML==6.0.3 types-jsonschema==4.26.0.20261006 types-PyYAML==6.0.12.20261223

# Run a bridge on the mautrix library against the daemon.
bridge: _bridge-tools _weft
    WEFT="{{ absolute_path(join(target, "debug/weft")) }}" {{ python }}/pytest --quiet server/external/clients/bridge

_bridge-tools: _python-tools
    @{{ python }}/pip install --quiet --disable-pip-version-check --requirement server/external/clients/bridge/requirements.txt

# Run real clients and a real bridge against the daemon. The first run compiles matrix-rust-sdk.
clients: clients-js clients-rust clients-browser clients-sign-in clients-import bridge

# Run matrix-js-sdk's scenarios; with a pattern, those whose names match.
clients-js pattern="": (_scenarios pattern "rooms" "encryption")

# Run matrix-rust-sdk's scenarios, alone and with matrix-js-sdk. Clippy checks the puppet as it is built.
clients-rust pattern="rust-sdk":
    cd server/external/clients/rust-sdk && cargo fmt --check
    cd server/external/clients/rust-sdk && RUSTC_WORKSPACE_WRAPPER=clippy-driver cargo build --locked --target-dir "{{ puppet }}"
    WEFT_RUST_PUPPET="{{ puppet }}/debug/rust-sdk-puppet" just _scenarios "$1" rooms encryption sign-in

# Drive Element in Chromium. With "on Synapse", the same scenario checks which refusals the test may excuse.
clients-browser pattern="on Weft": _synapse (_node-modules "element/app")
    WEFT_SYNAPSE="{{ absolute_path(synapse) }}/bin/python" just _scenarios "$1" element

# Sign in through Chromium, with matrix-js-sdk, an OpenID Connect provider, slapd and a mail server.
clients-sign-in pattern="": (_scenarios pattern "sign-in")

# Move a Synapse to Weft under running matrix-js-sdk clients.
clients-import: _synapse
    WEFT_SYNAPSE="{{ absolute_path(synapse) }}/bin/python" just _scenarios "" import

# Lint the clients' TypeScript, and check the types of all but its tests.
lint-clients: _node-modules
    cd server/external/clients && npm exec -- biome check --error-on-warnings && npm exec -- tsc

_scenarios pattern +files: _node-modules _weft
    node --test --test-force-exit --test-concurrency=2 --test-reporter=spec --test-name-pattern="${1:-.}" \
        $(shift; printf 'server/external/clients/tests/%s.test.ts ' "$@")

_node-modules folder="":
    @cd "server/external/clients/$1" && { test node_modules/.package-lock.json -nt package-lock.json || npm ci --engine-strict --ignore-scripts; }

# Make a release archive in the target directory, and a Debian package where there is dpkg-deb.
dist: (cargo "build" "--locked" "--release" "--package" "weft-server" "--config" "profile.release.lto=true")
    #!/usr/bin/env bash
    set -euo pipefail
    name=$({{ target }}/release/weft --version | tr ' ' -)-$(uname -m)
    folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT
    just _stage {{ target }}/release/weft "$folder/$name"
    for record in "${ROCKSDB_LIB_DIR:-/nonexistent}"/../conda-meta/*.json; do
        package=$(sed -n 's/.*"extracted_package_dir": *"\([^"]*\)".*/\1/p' "$record" 2>/dev/null) || continue
        [ ! -d "$package/info/licenses" ] || cp -r "$package/info/licenses" "$folder/$name/lib/$(basename "$package").licenses"
    done
    # GCC's runtime libraries install their terms, where other packages keep theirs in the package cache.
    terms=${ROCKSDB_LIB_DIR:-/nonexistent}/../share/licenses
    [ ! -d "$terms" ] || cp -rL "$terms" "$folder/$name/lib/gcc.licenses"
    cp -r CHANGELOG.md LICENSE README.md SECURITY.md docs server/deploy/* "$folder/$name"
    tar -C "$folder" --owner=0 --group=0 -czf "{{ target }}/$name.tar.gz" "$name"
    echo "{{ target }}/$name.tar.gz"
    ! command -v dpkg-deb >/dev/null || just _deb "$folder/$name"

# Pack an unpacked release archive for Debian.
_deb files:
    #!/usr/bin/env bash
    set -euo pipefail
    root=$(mktemp -d) && trap 'rm -rf "$root"' EXIT
    version=$("$1/weft" --version | cut -d' ' -f2) architecture=$(dpkg --print-architecture)
    install -d "$root"/{opt,usr/bin,lib/systemd/system}
    cp -r "$1" "$root/opt/weft" && cp -r server/debian "$root/DEBIAN" && cp "$1/weft.service" "$root/lib/systemd/system"
    ln -s /opt/weft/weft "$root/usr/bin/weft"
    sed -i "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@LIBC@/$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)/" "$root/DEBIAN/control"
    chmod -R u=rwX,go=rX "$root"
    dpkg-deb --root-owner-group --build "$root" "{{ target }}/weft_${version}_$architecture.deb"

# Copy a binary into a folder, with the libraries that ./x got for it.
_stage binary folder:
    mkdir -p "$2/lib" && cp "$1" "$2/weft"
    ldd "$1" | awk -v tools="$WEFT_TOOLS" 'index($3, tools) == 1 { print $3 }' | xargs -r cp -t "$2/lib"

# Federate with a real Synapse on loopback. Options: --seeds A..B, --only TEXT.
interop *args: _synapse _weft
    {{ synapse }}/bin/python server/external/interop/interop.py --weft {{ target }}/debug/weft "$@"

# Fill a real Synapse on each database, import it, and hold Weft against its answers. Arguments go to pytest.
import-test *args: _synapse _postgres _weft
    @{{ synapse }}/bin/pip install --quiet --disable-pip-version-check pytest==9.2.0
    {{ synapse }}/bin/pytest --quiet server/external/import --weft={{ target }}/debug/weft "$@"

# The same, from a Synapse of December 2024.
import-test-old *args:
    @cmp -s server/external/import/requirements-old.txt {{ old_synapse }}/requirements.txt || { python3 -m venv {{ old_synapse }} && {{ old_synapse }}/bin/pip install --quiet --requirement server/external/import/requirements-old.txt && cp server/external/import/requirements-old.txt {{ old_synapse }}/requirements.txt; }
    just import-test --synapse={{ old_synapse }}/bin/python "$@"

# Only CI installs it unasked.
_postgres:
    #!/usr/bin/env bash
    set -euo pipefail
    [ ! -x "$(pg_config --bindir 2>/dev/null)/initdb" ] || exit 0
    [ -n "${CI:-}" ] || { echo "PostgreSQL is missing. Install its server and pg_config (on Debian the package is postgresql)." >&2; exit 1; }
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql

# Hold verdicts and resolved states against Synapse's code, on `events` generated events from seed `first` on.
judge events="8000" first="0" out=(target / "judge"): _synapse _weft
    {{ synapse }}/bin/python oracle/judge/judge.py --sim {{ target }}/debug/weft-sim --events "$1" --first "$2" --out "$3"

# Measure Weft beside Synapse, on SQLite and on PostgreSQL. `--help` lists the options.
bench *args: _synapse _postgres
    cargo build --locked --release --package weft-server --package weft-bench
    {{ target }}/release/weft-bench --weft {{ target }}/release/weft --synapse {{ synapse }}/bin/python --postgres "$(pg_config --bindir)" --out {{ target }}/bench "$@"

_synapse:
    @cmp -s server/external/interop/requirements.txt {{ synapse }}/requirements.txt || { python3 -m venv {{ synapse }} && {{ synapse }}/bin/pip install --quiet --requirement server/external/interop/requirements.txt && cp server/external/interop/requirements.txt {{ synapse }}; }

# Administer a daemon with the real synadm. Arguments go to pytest.
synadm *args: _weft
    @cmp -s server/external/synadm/requirements.txt {{ synadm }}/requirements.txt || { python3 -m venv {{ synadm }} && {{ synadm }}/bin/pip install --quiet --requirement server/external/synadm/requirements.txt && cp server/external/synadm/requirements.txt {{ synadm }}; }
    WEFT={{ target }}/debug/weft {{ synadm }}/bin/pytest --quiet server/external/synadm "$@"

# Keep media in a real S3 server, SeaweedFS, on loopback.
s3-test: _weft
    @test -x "$WEFT_TOOLS/seaweedfs/bin/weed" || micromamba create --yes --quiet --prefix "$WEFT_TOOLS/seaweedfs" --override-channels --channel conda-forge seaweedfs=4.18
    server/external/s3/with-bucket.sh "$WEFT_TOOLS/seaweedfs/bin/weed" cargo test --locked --workspace --test server --test sim -- --ignored bucket

# Run clusters of real daemons on a real PostgreSQL, on loopback.
cluster-test: _postgres
    cargo test --locked --workspace --test server --test nodes -- --ignored cluster:: postgresql_

# Only CI installs it unasked.
_haproxy:
    #!/usr/bin/env bash
    set -euo pipefail
    ! PATH=$PATH:/usr/sbin command -v haproxy >/dev/null || exit 0
    [ -n "${CI:-}" ] || { echo "HAProxy is missing. Install it (on Debian the package is haproxy)." >&2; exit 1; }
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends haproxy

# Build Complement's image of Weft, as weft-complement.
complement-image base="debian:bookworm-slim" binary=(target / "release/weft"):
    #!/usr/bin/env bash
    set -euo pipefail
    context=$(mktemp -d) && trap 'rm -rf "$context"' EXIT
    just _stage "$2" "$context"
    cp server/external/complement/{Dockerfile,entrypoint.sh} "$context"
    docker build --build-arg "BASE=$1" --tag weft-complement "$context"

# Work with Complement's ledger: check, report, compare RUN, mixed RUN or record RUN.
ledger *args:
    @python3 server/external/complement/ledger.py "$@"

# Work with sytest's ledger: check, report [RUN], compare RUN or record RUN.
sytest-ledger *args:
    @python3 server/external/complement/ledger.py --suite sytest "$@"

# Test the ledgers' tool, then hold each ledger against its blacklist.
ledger-check: _python-tools
    {{ python }}/pytest --quiet server/external/complement
    python3 server/external/complement/ledger.py check
    python3 server/external/complement/ledger.py --suite sytest check

# Run cargo with the prebuilt RocksDB.
cargo *args:
    @cargo "$@"

# Kill, starve and flood real daemons, on Linux. `form` is short or full, and `only` names one scenario.
torture form="full" only="": _postgres _haproxy _synapse
    WEFT_SYNAPSE="{{ absolute_path(synapse) }}/bin/python" WEFT_TORTURE="$1" cargo test --locked --workspace --test server -- --ignored --nocapture --test-threads 1 "torture::$2"

# Grow the corpus of one fuzz target under libFuzzer: tokens, filters, pdus, records or dags.
fuzz name time="10m":
    sim/fuzz.sh "$1" "$2"
