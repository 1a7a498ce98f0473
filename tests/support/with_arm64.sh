#!/bin/sh
# Runs a command, as root, with binfmt_misc set up to run arm64 programs on an emulated Cortex-A57.
set -eu
export QEMU_CPU=cortex-a57
if [ -e /proc/sys/fs/binfmt_misc/qemu-aarch64 ]; then
    exec "$@"
fi
# shellcheck disable=SC2016  # expanded by the inner shell
exec unshare --mount sh -euc '
    cd /proc/sys/fs
    mount -t binfmt_misc none binfmt_misc
    [ -e binfmt_misc/qemu-aarch64 ] || cat /usr/lib/binfmt.d/qemu-aarch64.conf >binfmt_misc/register
    cd "$OLDPWD"
    exec "$@"' sh "$@"
