#!/bin/bash
# Usage: unshare --mount --uts in_disk_image.sh IMAGE SCRIPT [DIRECTORY]
# Runs SCRIPT in IMAGE's root partition, with IMAGE as its disk and DIRECTORY mounted at /mnt.
set -eu
loop_device=$(losetup --find --show --partscan "$1")
trap 'losetup --detach "$loop_device"' EXIT
partx --update "$loop_device"
work_directory=$1.mounts root=$1.mounts/root
mkdir -p "$work_directory"
mount -t tmpfs tmpfs "$work_directory"
mkdir "$root" "$work_directory/dev"
cp -a /dev/null /dev/urandom "$loop_device" "$work_directory/dev"
# Without udev, the partition's device node must be created here.
IFS=: read -r major minor <"/sys/class/block/${loop_device#/dev/}p1/dev"
mknod "$work_directory${loop_device}p1" b "$major" "$minor"
mount "$work_directory${loop_device}p1" "$root"
mount --bind "$work_directory/dev" "$root/dev"
mount -t proc proc "$root/proc"
mount -t sysfs sysfs "$root/sys"
# qemu lacks the ioctls that resize a mounted partition, so partx and resize2fs run natively.
mkdir "$root/dev/usr"
mount --bind -o ro /usr "$root/dev/usr"
library_directory=/dev/usr/lib/x86_64-linux-gnu
for program in bin/partx sbin/resize2fs; do
    wrapper=$work_directory/${program#*/}
    printf '#!/bin/sh\nexec %s/ld-linux-x86-64.so.2 --library-path %s /dev/usr/%s "$@"\n' \
        $library_directory $library_directory $program >"$wrapper"
    chmod +x "$wrapper"
    mount --bind "$wrapper" "$root/usr/$program"
done
[ $# -lt 3 ] || mount --bind "$3" "$root/mnt"
chroot "$root" env -i QEMU_CPU=cortex-a57 PATH=/usr/local/bin:/usr/sbin:/usr/bin bash -ec "$2"
