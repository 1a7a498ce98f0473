#!/bin/bash
# Runs at each boot until it has succeeded once, so every step must be idempotent.
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/common.sh"

[ -s /etc/hostname ] || echo "shiftwatch-$(od -An -N3 -tx1 /dev/urandom | tr -d ' ')" >/etc/hostname
host_name=$(cat /etc/hostname)
hostname "$host_name"
sed -i '/^127\.0\.1\.1\s/d' /etc/hosts
echo "127.0.1.1 $host_name" >>/etc/hosts

[ ! -d /etc/ssh ] || ssh-keygen -A

# The image contains no database, because each database has its own site ID.
if [ -e "$script_directory/password-hash" ]; then
    /opt/shiftwatch/current/python.sh "$script_directory/first_user.py" add \
        <"$script_directory/password-hash"
fi

partition_sysfs_path=$(readlink -f "/sys/dev/block/$(mountpoint --fs-devno /)")
disk_device=/dev/$(basename "$(dirname "$partition_sysfs_path")")
partition_number=$(cat "$partition_sysfs_path/partition")
grow_partition "$disk_device" "$partition_number"
partx --update --nr "$partition_number" "$disk_device"
resize2fs "/dev/${partition_sysfs_path##*/}"

sync
rm -r "$script_directory"
