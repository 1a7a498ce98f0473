# shellcheck shell=bash
# Functions shared by the installer, kit and image scripts.
[ -n "${BASH_VERSION-}" ] || exec bash "$0" "$@" # re-execute after `sh install.sh`
set -euo pipefail
umask 022

log_message() { printf '%s\n' "$*" >&2; }

exit_with_error() {
    log_message "Error: $*"
    exit 2
}

# Prints the header comment of the calling script.
print_usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

require_root() { [ "$(id -u)" = 0 ] || exit_with_error "root is required. Run it with sudo"; }

# require_programs PROGRAM:PACKAGE...
require_programs() {
    local requirement
    for requirement; do
        command -v "${requirement%:*}" >/dev/null ||
            exit_with_error "${requirement%:*} was not found. Run: sudo apt install ${requirement#*:}"
    done
}

# Prints the kit target of this machine: nano, orin, x86_64 or aarch64.
detect_target() {
    local architecture glibc_version glibc_minor
    architecture=$(uname -m)
    glibc_version=$(getconf GNU_LIBC_VERSION 2>/dev/null) || glibc_version=0.0
    glibc_minor=$(cut -d. -f2 <<<"$glibc_version")
    if [ "$architecture.$glibc_minor" = aarch64.27 ] || grep -qs '^# R32 ' /etc/nv_tegra_release; then
        echo nano
    elif [ "$glibc_minor" -lt 28 ] || [[ ! $architecture =~ ^(x86_64|aarch64)$ ]]; then
        exit_with_error "this system is not supported." \
            "Use a Jetson, or a 64-bit Debian 10 or Ubuntu 20.04 or newer"
    elif [ -e /etc/nv_tegra_release ]; then
        echo orin
    else
        echo "$architecture"
    fi
}

# list_links_and_executables DIRECTORY
# Checksums do not cover symlinks or file modes, and ZIP and FAT lose both.
list_links_and_executables() {
    find "$1" \( -type l -o -type f -perm -u+x \) -printf '%P %l\n' | LC_ALL=C sort
}

# verify_kit DIRECTORY: succeeds if the kit matches its SHA256SUMS and LAYOUT files.
verify_kit() {
    (
        cd "$1" && sha256sum --check --status SHA256SUMS &&
            list_links_and_executables . | cmp -s LAYOUT
    ) 2>/dev/null
}

# install_apt_packages PACKAGE...: does not use the network if all are installed.
install_apt_packages() {
    local package missing_packages=()
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing_packages+=("$package")
    done
    [ ${#missing_packages[@]} -gt 0 ] || return 0
    log_message "Installing ${missing_packages[*]}"
    apt-get update -qq || true # one unreachable source must not stop the install
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 \
        "${missing_packages[@]}" >/dev/null
}

# grow_partition DISK NUMBER: extends the partition to the end of an enlarged GPT disk or image.
grow_partition() {
    sgdisk --move-second-header "$1" >/dev/null &&
        sfdisk --quiet --force --no-reread --no-tell-kernel -N "$2" "$1" <<<', +'
}
