# Run these through ./x, which first gets what the build needs.

set positional-arguments

target := env("CARGO_TARGET_DIR", "target")

# List the recipes.
default:
    @just --list

# Run a homeserver; with no arguments, on the built-in defaults.
serve *args:
    cargo run --locked --release --bin weft -- serve "$@"

# Leave release `weft` and `weft-sim` in the target directory.
build:
    cargo build --locked --release --package weft-server
    cargo build --locked --release --package weft-sim

# Run the test suite.
test *args:
    cargo test --locked --workspace "$@"

# Check formatting and lints on all code, tests too.
lint:
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- --deny warnings

# Run cargo with the prebuilt RocksDB.
cargo *args:
    @cargo "$@"
