#!/usr/bin/env bash
# Runs at every start of a Complement container. The store in /data outlives it.
set -euo pipefail
mkdir -p /data
cd /data

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -keyout key.pem -out cert.pem \
    -CA /complement/ca/ca.crt -CAkey /complement/ca/ca.key -subj "/CN=$SERVER_NAME" \
    -addext "subjectAltName=DNS:$SERVER_NAME" -addext "basicConstraints=CA:FALSE"

shopt -s nullglob
appservices=$(for file in /complement/appservice/*.yaml; do printf '"%s", ' "$file"; done)

cat > weft.toml <<TOML
server_name = "$SERVER_NAME"
data_dir = "store"
listeners = [
    { address = "0.0.0.0:8008", apis = ["client", "federation", "admin"] },
    { address = "0.0.0.0:8448", tls = { cert = "cert.pem", key = "key.pem" } },
    { address = "0.0.0.0:443", tls = { cert = "cert.pem", key = "key.pem" } },
]
# With a port to go by, peers look up no SRV record, which on a machine without DNS outlasts their patience.
well_known.server = "$SERVER_NAME:8448"
registration = { open = true, shared_secret = "complement" }
passwords = { memory_kib = 64, iterations = 1 }
rate_limits.enabled = false
# Some tests give a room's creator a power level without naming a version, and version 12 forbids that.
rooms.default_version = "11"
appservices = [$appservices]

[media]
unauthenticated = true
url_previews = true
preview_networks = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]

[proxy]
https = ""
http = ""

[federation]
notaries = []
device_names = true
ca_file = "/complement/ca/ca.crt"
allow_networks = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]
TOML

exec /opt/weft/weft serve --config weft.toml
