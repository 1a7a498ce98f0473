#!/bin/bash
# Creates /opt/shiftwatch/worker, a virtual environment of JetPack's Python with the NumPy and
# pycuda that the TensorRT server imports. It works offline, and changes no system package.
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/common.sh"

venv_directory=/opt/shiftwatch/worker cuda_root=/usr/local/cuda
pycuda_archive=$script_directory/worker/pycuda.tar.gz

# install_with_pip PIP_ENTRY_POINT WHEEL_OR_DIRECTORY...
install_with_pip() {
    LC_ALL=C.UTF-8 "$work_directory/worker/bin/python3" -I "$1" install "${@:2}" --quiet --no-index \
        --no-deps --no-cache-dir --no-build-isolation --ignore-installed &>"$work_directory/log" && return
    cat "$work_directory/log" >&2
    exit_with_error "pycuda could not be built, as shown above"
}

[ -f "$cuda_root/include/cuda.h" ] ||
    exit_with_error "CUDA is not installed. Run: sudo apt install nvidia-jetpack"
python_version=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
wheel_directory=$script_directory/worker/$python_version
[ -d "$wheel_directory" ] ||
    exit_with_error "this kit has no wheels for Python $python_version. Use JetPack 4.6, 6 or 7"
input_digest=$(cat "$wheel_directory"/* "$pycuda_archive" "$cuda_root/include/cuda.h" | sha256sum)
[ "$input_digest" != "$(cat "$venv_directory/recipe" 2>/dev/null)" ] || exit 0
require_programs g++:g++ python3-config:python3-dev

log_message "Compiling pycuda, which takes some minutes"
work_directory=$(mktemp -d "$venv_directory.XXXXXX")
trap 'rm -rf "$work_directory"' EXIT
/usr/bin/python3 -m venv --without-pip --system-site-packages "$work_directory/worker"
install_with_pip "$(echo "$wheel_directory"/pip-*)/pip" "$wheel_directory"/*.whl
tar -xf "$pycuda_archive" -C "$work_directory"
source_directory=$(echo "$work_directory"/pycuda-*)
printf '%s\n' "CUDA_ROOT = '$cuda_root'" "CUDA_ENABLE_CURAND = False" >"$source_directory/siteconf.py"
# The server imports only pycuda.driver, whose only dependency is NumPy.
# This uses the installed pip, because pip 21.3.1 cannot start a build from inside its wheel.
install_with_pip -mpip "$source_directory"
echo "$input_digest" >"$work_directory/worker/recipe"
rm -rf "$venv_directory"
mv "$work_directory/worker" "$venv_directory"
