#!/bin/sh
# Runs SeaweedFS with the bucket `d2po`. It takes its credentials from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# Only the S3 port checks them, so the others stay on loopback.
set -eu
: "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}"
master="127.0.0.1:${MASTER_PORT:=9333}"
filer="127.0.0.1:${FILER_PORT:=8888}"

(
    until echo s3.bucket.list | weed shell -master="$master" -filer="$filer" 2>/dev/null | grep -qw d2po; do
        echo s3.bucket.create -name d2po | weed shell -master="$master" -filer="$filer" || sleep 1
    done
) &

exec weed server -dir="${DATA_DIR:-/data}" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.port="$MASTER_PORT" -master.volumeSizeLimitMB=1024 \
    -volume.port="${VOLUME_PORT:-8080}" -volume.max=0 -volume.preStopSeconds=0 -filer.port="$FILER_PORT" \
    -s3 -s3.ip.bind="${S3_ADDRESS:-0.0.0.0}" -s3.port="${S3_PORT:-8333}" -s3.port.iceberg=0
