#!/bin/sh
# The Nano kit's python/bin/python3: runs the interpreter on the glibc in python/glibc.
#
# Unlike LD_LIBRARY_PATH, --library-path is not inherited, so GStreamer and the TensorRT server
# load the system's libraries. --argv0 makes sys.executable this script, so Python subprocesses
# load the kit's. The system's NSS modules, such as mDNS, are still found through /etc/ld.so.cache.
prefix=${0%/*}/..
exec "$prefix/glibc/ld-linux-aarch64.so.1" --library-path "$prefix/glibc:$prefix/lib" \
    --argv0 "$0" "$prefix/bin/python" "$@"
