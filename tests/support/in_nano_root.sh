#!/bin/sh
# Usage: unshare --mount in_nano_root.sh ROOT KIT COMMAND...
# Runs COMMAND in the arm64 file system ROOT, with KIT mounted as the installed release.
set -eu
root=$1 kit=$2
shift 2
mount --bind -o ro "$kit" "$root/opt/shiftwatch/current"
mount -t proc proc "$root/proc"
mount --bind -o ro /sys "$root/sys"
mount --bind "$root/etc/cpuinfo" "$root/proc/cpuinfo" # ONNX Runtime fails on an x86 cpuinfo
for device in null zero urandom; do
    touch "$root/dev/$device"
    mount --bind "/dev/$device" "$root/dev/$device"
done
exec chroot "$root" /bin/env -i QEMU_CPU="$QEMU_CPU" HOME=/root \
    PATH=/opt/shiftwatch/current:/usr/bin:/bin:/sbin "$@"
