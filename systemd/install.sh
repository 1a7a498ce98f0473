#!/bin/bash
# Usage: sudo ./install.sh [--wheel FILE] [--no-start]
#        sudo /opt/shiftwatch/current/install.sh --uninstall
#
# Installs or upgrades the Shiftwatch service from the checkout or kit that contains this script.
# An upgrade that fails its health check is rolled back.
#
#   --wheel      In a checkout: install this Shiftwatch wheel instead of building one
#   --no-start   Enable the service without starting it, for a system that is not booted
#   --uninstall  Remove the program. The data, the configuration and their owner remain.
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/common.sh"

prefix=/opt/shiftwatch
current_link=$prefix/current
config_path=/etc/shiftwatch/config.yaml
data_directory=/var/lib/shiftwatch
unit_path=/etc/systemd/system/shiftwatch.service

# Root must not follow symlinks that the service could have created in $data_directory.
run_as_service() { chroot --userspec=shiftwatch:shiftwatch / "$@"; }

is_systemd_running() { [ -d /run/systemd/system ]; }

# copy_kit DIRECTORY
copy_kit() {
    local host_target kit_target
    host_target=$(detect_target)
    kit_target=$(cat "$script_directory/TARGET")
    [ ${#kit_options[@]} = 0 ] || exit_with_error "--wheel cannot change a kit. Build a new kit"
    # The Jetson kits also run on any other arm64 system.
    [[ $kit_target/$host_target =~ ^($host_target/.*|(nano|orin)/aarch64)$ ]] ||
        exit_with_error "this kit is for $kit_target. Build one with --target $host_target"
    cp -dR --preserve=mode "$script_directory" "$1" ||
        exit_with_error "cannot copy the kit. Free 1 GB in $prefix"
    chmod -R u=rwX,go=rX "$1"
    verify_kit "$1" || exit_with_error "this kit is damaged. Copy it again, as a tar file"
}

# build_kit DIRECTORY
build_kit() {
    local host_target
    host_target=$(detect_target)
    install_apt_packages ca-certificates curl unzip zstd ||
        exit_with_error "apt failed. With no internet, install from a kit"
    XDG_CACHE_HOME=$prefix/cache \
        "$script_directory/make-kit.sh" --target "$host_target" "${kit_options[@]}" "$1"
}

# Sets $release_directory to a verified copy of the kit under $prefix/releases.
stage_release() {
    local staging_directory=$prefix/draft
    rm -rf "$staging_directory" "$prefix"/.kit-*
    if [ -f "$script_directory/RELEASE" ]; then
        copy_kit "$staging_directory"
    else
        build_kit "$staging_directory"
    fi
    release_directory=$prefix/releases/$(cat "$staging_directory/RELEASE")
    if ! verify_kit "$release_directory"; then
        rm -rf "$release_directory"
        mv "$staging_directory" "$release_directory"
        sync -f "$release_directory"
    fi
}

remove_staging_files() { rm -rf "$prefix"/{draft,cache}; }

create_user_and_directories() {
    local group
    id shiftwatch &>/dev/null || useradd --system --user-group --no-create-home \
        --home-dir /var/cache/shiftwatch --shell /usr/sbin/nologin shiftwatch
    for group in video render; do
        ! getent group $group >/dev/null || usermod --append --groups $group shiftwatch
    done
    install -d -m 700 -o shiftwatch -g shiftwatch "$data_directory" /var/cache/shiftwatch
    install -d -m 750 -g shiftwatch "${config_path%/*}"
    [ -e "$config_path" ] || cp "$release_directory/config.yaml" "$config_path"
    chown root:shiftwatch "$config_path"
    chmod 640 "$config_path"
}

install_jetson_dependencies() {
    if [ -d /usr/local/cuda ]; then
        install_apt_packages g++ python3-dev gstreamer1.0-tools gstreamer1.0-plugins-bad || true
    fi
    "$release_directory/make-worker.sh" ||
        log_message "Shiftwatch will use the CPU. Fix the error above, and run the installer again."
}

# activate_release DIRECTORY
activate_release() {
    ln -sfn "$1" "$current_link.new"
    mv -T "$current_link.new" "$current_link"
    ln -sfn "$current_link/shiftwatch" /usr/local/bin/shiftwatch
    install -m 644 "$1/shiftwatch.service" "$unit_path"
    if [ -d "$1/worker" ] || [ -e /proc/driver/nvidia ] || [ -e /dev/dxg ]; then
        rm -f "$unit_path.d/no-gpu.conf"
    else
        install -D -m 644 "$1/no-gpu.conf" "$unit_path.d/no-gpu.conf"
    fi
    systemctl --quiet enable shiftwatch
    sync
}

uninstall_service() {
    if [ -e "$unit_path" ]; then
        ! is_systemd_running || systemctl stop shiftwatch
        systemctl --quiet disable shiftwatch
    fi
    rm -rf "$prefix" /var/cache/shiftwatch "$unit_path" "$unit_path.d/no-gpu.conf" \
        /usr/local/bin/shiftwatch
    rmdir "$unit_path.d" 2>/dev/null || true
    ! is_systemd_running || systemctl daemon-reload
    log_message "Shiftwatch is removed. Its data remains in $data_directory," \
        "and its configuration in $config_path."
}

action=start kit_options=()
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) print_usage && exit ;;
    --wheel)
        [ -f "${2-}" ] || exit_with_error "--wheel needs the path of a wheel"
        kit_options=(--wheel "$2")
        shift
        ;;
    --no-start | --uninstall) action=${1#--} ;;
    *) exit_with_error "$1 is not an option. See --help" ;;
    esac
    shift
done
require_root
require_programs systemctl:systemd
unset SHIFTWATCH_DATA SHIFTWATCH_CONFIG
if [ "$action" = start ] && ! is_systemd_running; then
    exit_with_error "systemd is not running. For an image, add --no-start; for a container, see docker/"
fi
mkdir -p "$prefix/releases"
exec 9<"$prefix"
flock --nonblock 9 || exit_with_error "another install is running. Wait for it to finish"
if [ "$action" = uninstall ]; then
    uninstall_service
    exit
fi
if [ "$action" = no-start ] && is_systemd_running && systemctl --quiet is-active shiftwatch; then
    exit_with_error "the service is running. Omit --no-start"
fi

trap remove_staging_files EXIT
stage_release
remove_staging_files
create_user_and_directories
# The --data directory does not exist, so this validates the configuration and migrates nothing.
"$release_directory/shiftwatch" check --data "$prefix/none" >/dev/null ||
    exit_with_error "the new release failed \`shiftwatch check\`, as shown above. The service is unchanged"
[ ! -d "$release_directory/worker" ] || install_jetson_dependencies

if [ "$action" = no-start ]; then
    activate_release "$release_directory"
else
    # shellcheck source=systemd/kit/switch.sh
    . "$release_directory/switch.sh"
    switch_release
fi
find "$prefix/releases" -mindepth 1 -maxdepth 1 ! -path "$release_directory" -exec rm -rf {} +
log_message "Shiftwatch ${release_directory##*/} is installed. Configure cameras in $config_path."
if [ "$action" = start ] && cmp -s "$release_directory/config.yaml" "$config_path"; then
    log_message "The review page is at http://127.0.0.1:8470. Until it has a user, log in as admin,"
    log_message "with the password from: sudo cat $data_directory/initial-password"
fi
