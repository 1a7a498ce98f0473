#!/bin/sh
# Runs this kit's Python with the service's environment.
kit=$(dirname "$(readlink -f "$0")")
# OpenSSL's default paths point into conda-forge's build directory.
export OPENSSL_CONF="${OPENSSL_CONF:-/dev/null}" SSL_CERT_DIR="${SSL_CERT_DIR:-/etc/ssl/certs}"
tensorrt_python=/opt/shiftwatch/worker/bin/python3
if [ -x "$tensorrt_python" ]; then
    export SHIFTWATCH_TENSORRT_PYTHON="${SHIFTWATCH_TENSORRT_PYTHON:-$tensorrt_python}"
fi
export PYTHONDONTWRITEBYTECODE=1
exec "$kit/python/bin/python3" -IB "$@"
