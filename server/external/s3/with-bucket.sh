#!/usr/bin/env bash
# with-bucket.sh WEED COMMAND...: runs the command while SeaweedFS serves a new bucket `weft` at $WEFT_S3.
set -euo pipefail
weed=$1 folder=$(mktemp -d) port=${WEFT_S3_PORT:-7330}
shift
cat > "$folder/keys.json" <<'JSON'
{"identities": [{"name": "weft", "credentials": [{"accessKey": "weft", "secretKey": "secret"}], "actions": ["Admin"]}]}
JSON
"$weed" -logdir "$folder" server -dir "$folder" -ip 127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB 256 \
    -volume.max 64 -volume.minFreeSpace 0 -master.port $((port + 1)) -volume.port $((port + 2)) -filer.port $((port + 3)) \
    -filer.localSocket "$folder/filer.sock" -s3 -s3.port "$port" -s3.port.iceberg 0 -s3.localSocket "$folder/s3.sock" \
    -s3.config "$folder/keys.json" > "$folder/log" 2>&1 &
server=$!
trap 'kill -KILL $server; wait $server 2>/dev/null || true; rm -rf "$folder"' EXIT

export WEFT_S3=http://127.0.0.1:$port
# Its port opens before it can store anything, so this waits for a first object.
put() {
    curl --silent --show-error --fail --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null \
        --aws-sigv4 aws:amz:us-east-1:s3 --user weft:secret --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
        --request PUT "$@" 2>> "$folder/log"
}
{ put "$WEFT_S3/weft" && put --data ready "$WEFT_S3/weft/ready"; } || { cat "$folder/log" >&2; exit 1; }
"$@"
