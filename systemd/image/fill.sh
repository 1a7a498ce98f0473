#!/bin/bash
# Usage: fill.sh WORK_DIRECTORY
# Installs into the image. make-image.sh runs this in new namespaces, and exports its options.
# shellcheck disable=SC2154
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/../common.sh"

image=$1/image root=$1/root
first_boot_directory=$root/opt/shiftwatch-first-boot

run_in_image() {
    chroot "$root" /usr/bin/env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8 \
        ${QEMU_CPU:+"QEMU_CPU=$QEMU_CPU"} ${http_proxy:+"http_proxy=$http_proxy"} "$@"
}

mount_root_partition() {
    local start_sector sector_count loop_device
    read -r start_sector sector_count < <(partx -rgo START,SECTORS --nr "$root_partition_number" "$image")
    loop_device=$(losetup --find --show \
        --offset $((start_sector * 512)) --sizelimit $((sector_count * 512)) "$image")
    # Detaching an open loop device sets autoclear: it is freed when its last user closes it.
    exec 8<"$loop_device"
    losetup --detach "$loop_device"
    e2fsck -fp "$loop_device" >/dev/null || [ $? = 1 ] ||
        exit_with_error "the image's root partition is damaged. Download the image again"
    resize2fs "$loop_device" &>/dev/null ||
        exit_with_error "cannot enlarge the image's root partition. Free some space"
    mkdir "$root"
    mount -t ext4 "$loop_device" "$root"
    exec 8<&-
}

validate_stock_image() {
    grep -qs '^# R32 ' "$root/etc/nv_tegra_release" ||
        exit_with_error "this is not JetPack 4. On an Orin, flash NVIDIA's image and run install.sh"
    if grep -q '^[^:]*:[^*!]' "$root/etc/shadow" || [ -e "$root/var/lib/shiftwatch" ]; then
        exit_with_error "this image has been set up, so every card would share its secrets." \
            "Use the stock image"
    fi
}

prepare_chroot() {
    local directory device
    mount -t proc proc "$root/proc"
    # An empty /dev, so that the chroot cannot open this machine's disks.
    for directory in dev run; do
        mount -t tmpfs tmpfs "$root/$directory"
    done
    for device in null zero random urandom; do
        touch "$root/dev/$device"
        mount --bind "/dev/$device" "$root/dev/$device"
    done
    ln -s /proc/self/fd "$root/dev/fd"
    mkdir "$root/run/kit"
    mount --bind -o ro "$kit" "$root/run/kit"
    run_in_image true 2>/dev/null ||
        exit_with_error "this machine cannot run arm64 programs. Run: sudo apt install qemu-user-static"
}

write_settings() {
    local config_path=$root/etc/shiftwatch/config.yaml
    if [ -n "$timezone" ]; then
        run_in_image test -f "/usr/share/zoneinfo/$timezone" ||
            exit_with_error "$timezone is not a time zone. See: timedatectl list-timezones"
        ln -sfn "/usr/share/zoneinfo/$timezone" "$root/etc/localtime"
        echo "$timezone" >"$root/etc/timezone"
    fi
    install -D -m 600 "${config:-$kit/config.yaml}" "$config_path"
    [ -z "$listen" ] || printf '\nweb:\n  listen: "%s"\n' "$listen" >>"$config_path"
    install -D -t "$first_boot_directory" "$script_directory"/{first-boot.sh,first_user.py,../common.sh}
    if [ -n "$password_file" ]; then
        (umask 077 && run_in_image /run/kit/python.sh /opt/shiftwatch-first-boot/first_user.py hash \
            <"$password_file" >"$first_boot_directory/password-hash")
    fi
}

install_shiftwatch() {
    local resolv_conf=$root/etc/resolv.conf policy_script=$root/usr/sbin/policy-rc.d
    mv "$resolv_conf" "$resolv_conf.stock" 2>/dev/null || true
    cat /etc/resolv.conf >"$resolv_conf"
    printf '#!/bin/sh\nexit 101\n' >"$policy_script" # prevents apt from starting services
    chmod +x "$policy_script"
    run_in_image /run/kit/install.sh --no-start
    run_in_image test ! -d /usr/local/cuda || [ -e "$root/opt/shiftwatch/worker" ] ||
        exit_with_error "pycuda could not be compiled, as shown above"
    run_in_image bash -c '. /run/kit/common.sh && install_apt_packages "$@" && apt-get clean' bash \
        fdisk gdisk ${ssh_key:+openssh-server sudo}
    rm "$resolv_conf" "$policy_script"
    mv "$resolv_conf.stock" "$resolv_conf" 2>/dev/null || true
}

add_ssh_user() {
    run_in_image useradd --create-home --shell /bin/bash --password '*' --groups adm,video nano
    install -D -m 600 "$ssh_key" "$root/home/nano/.ssh/authorized_keys"
    run_in_image chown -R nano: /home/nano
    echo 'nano ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/nano"
    chmod 440 "$root/etc/sudoers.d/nano"
    run_in_image systemctl --quiet enable ssh
}

configure_first_boot() {
    rm -f "$root"/etc/ssh/ssh_host_* "$root"/var/lib/{dbus/machine-id,systemd/random-seed} \
        "$root"/etc/{hostname,machine-id}
    touch "$root/etc/machine-id" # systemd generates an ID if the file is empty
    [ -z "$hostname" ] || echo "$hostname" >"$root/etc/hostname"
    install -m 644 -t "$root/etc/systemd/system" "$script_directory/shiftwatch-first-boot.service"
    run_in_image systemctl --quiet enable shiftwatch-first-boot
    # The stock default target is the oem-config wizard. Without a desktop, TensorRT has more memory.
    ln -sfn /lib/systemd/system/multi-user.target "$root/etc/systemd/system/default.target"
    # If this file exists, L4T's nv-late-init.sh creates the swap file and updates the QSPI boot
    # loader in place of the wizard. It runs after multi-user.target, and so after first-boot.sh.
    install -D -m 644 /dev/null "$root/etc/nv/nvautoconfig"
}

mount_root_partition
validate_stock_image
prepare_chroot
write_settings
install_shiftwatch
[ -z "$ssh_key" ] || add_ssh_user
configure_first_boot
run_in_image shiftwatch --version >&2
umount --recursive "$root"
