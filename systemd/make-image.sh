#!/bin/bash
# Usage: sudo systemd/make-image.sh [OPTION...] STOCK.img NEW.img
#
# Copies NVIDIA's Jetson Nano SD image, and installs Shiftwatch in the copy.
#
#   --config FILE         The configuration, with the cameras
#   --listen HOST:PORT    The review page's address. 0.0.0.0:8470 opens it to the network
#   --password-file FILE  Its first line is the password of the page's user "admin"
#   --ssh-key FILE        Public keys that may log in as "nano", who can use sudo
#   --hostname NAME       Default: each card generates a name shiftwatch-XXXXXX
#   --timezone ZONE       Such as Europe/Berlin. Schedules are in local time
#   --kit DIRECTORY       A kit built with --target nano. Default: one is built
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/common.sh"

# Sets $stock_image and $output_image.
validate_image_paths() {
    [ ${#image_paths[@]} = 2 ] || exit_with_error "expected a stock image and a new image. See --help"
    stock_image=${image_paths[0]} output_image=${image_paths[1]}
    [ -f "$stock_image" ] || exit_with_error "$stock_image is not an image file"
    if [ -e "$output_image" ] || [ -L "$output_image" ] ||
        [[ $(readlink -m "$output_image") = /dev/* ]]; then
        exit_with_error "$output_image exists or is a device. Name a new file, and flash it afterwards"
    fi
    [ -d "$(dirname "$output_image")" ] ||
        exit_with_error "there is no directory $(dirname "$output_image")"
}

validate_options() {
    local file
    for file in "$config" "$password_file" "$ssh_key"; do
        [ -z "$file" ] || [ -f "$file" ] || exit_with_error "there is no file $file"
    done
    # Shiftwatch reads a UTF-16 configuration, but --listen appends UTF-8 to it.
    for file in "${listen:+$config}" "$password_file" "$ssh_key"; do
        [ -z "$file" ] || ! LC_ALL=C grep -qaP '\x00' "$file" || exit_with_error "save $file as UTF-8"
    done
    [[ $hostname =~ ^([a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)?$ ]] ||
        exit_with_error "--hostname needs up to 63 letters, digits and inner hyphens"
    [[ $listen =~ ^([][0-9a-zA-Z.:-]+:[0-9]{1,5})?$ ]] ||
        exit_with_error "--listen needs HOST:PORT, such as 0.0.0.0:8470"
    [[ $timezone =~ ^[a-zA-Z0-9_+/-]*$ ]] ||
        exit_with_error "--timezone needs an IANA name, such as Europe/Berlin"
    if [ -n "$listen" ] && [ -n "$config" ] &&
        LC_ALL=C grep -qP "^(\\xef\\xbb\\xbf)?[\"']?web[\"']? *:" "$config"; then
        exit_with_error "$config has a \`web\` section. Set \`listen\` there, and omit --listen"
    fi
    if [ -n "$ssh_key" ]; then
        require_programs ssh-keygen:openssh-client
        if grep -q 'PRIVATE KEY' "$ssh_key" || ! ssh-keygen -lf "$ssh_key" &>/dev/null; then
            exit_with_error "$ssh_key is not a public key. Name one such as ~/.ssh/id_ed25519.pub"
        fi
    fi
    [ -z "$kit" ] || [ "$(cat "$kit/TARGET" 2>/dev/null)" = nano ] ||
        exit_with_error "$kit is not a kit built with --target nano"
}

# Sets $root_partition_number. That partition must be last on the disk, so that it can grow.
find_root_partition() {
    local partition_name
    read -r _ root_partition_number partition_name < <(
        partx -rgo START,NR,NAME "$stock_image" 2>/dev/null | sort -n | tail -1
    ) || true
    [ "${partition_name-}" = APP ] || exit_with_error \
        "$stock_image is not a Jetson Nano SD image, whose last partition is APP. Unzip it first"
}

config='' listen='' password_file='' ssh_key='' hostname='' timezone='' kit='' image_paths=()
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) print_usage && exit ;;
    --config | --listen | --password-file | --ssh-key | --hostname | --timezone | --kit)
        [ -n "${2-}" ] || exit_with_error "$1 needs a value"
        option_name=${1#--}
        printf -v "${option_name/-/_}" %s "$2"
        shift
        ;;
    -*) exit_with_error "$1 is not an option. See --help" ;;
    *) image_paths+=("$1") ;;
    esac
    shift
done
validate_image_paths
validate_options
require_programs partx:util-linux sfdisk:fdisk sgdisk:gdisk resize2fs:e2fsprogs
find_root_partition
require_root

work_directory=$(mktemp -d "$(dirname "$(readlink -m "$output_image")")/.image-XXXXXX")
trap 'rm -rf --one-file-system "$work_directory"' EXIT
if [ -z "$kit" ]; then
    kit=$work_directory/kit
    "$script_directory/make-kit.sh" --target nano "$kit"
fi

log_message "Copying $stock_image"
image=$work_directory/image
cp --sparse=always --reflink=auto "$stock_image" "$image" ||
    exit_with_error "cannot copy $stock_image. Free some space"
chmod 600 "$image" # it will contain the cameras' passwords
truncate --size +1536M "$image"
grow_partition "$image" "$root_partition_number"

# The mounts, loop devices and processes of fill.sh are released with its namespaces, on any exit.
[ -n "$config" ] || listen=${listen:-0.0.0.0:8470} # such a card is set up from a browser
export config listen password_file ssh_key hostname timezone kit root_partition_number
unshare --mount --pid --fork --kill-child "$script_directory/image/fill.sh" "$work_directory" &
fill_pid=$!
trap 'kill -KILL $fill_pid; wait $fill_pid 2>/dev/null || true; exit 130' INT TERM HUP
wait $fill_pid

chown "${SUDO_UID:-0}:${SUDO_GID:-0}" "$image"
sync "$image"
mv -T "$image" "$output_image"
log_message "Wrote $output_image"
