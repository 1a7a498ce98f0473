#!/bin/bash
# Usage: systemd/make-kit.sh [--target TARGET] [--wheel FILE] DIRECTORY
#
# Creates DIRECTORY, a kit that installs Shiftwatch offline. It contains Python, the locked
# dependencies and install.sh. Any supported machine can build the kit for any target.
#
#   --target  x86_64, aarch64, nano (JetPack 4.6) or orin (JetPack 6, 7). Default: this machine
#   --wheel   A Shiftwatch wheel, to use instead of building this checkout
script_directory=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/common.sh
. "$script_directory/common.sh"

repository=$(dirname "$script_directory")
kit_locks=$script_directory/lock project_locks=$repository/make/locks
conda_forge_url=${SHIFTWATCH_CONDA_FORGE:-https://conda.anaconda.org/conda-forge}
cache_directory=${XDG_CACHE_HOME:-$HOME/.cache}/shiftwatch
python_version=$(cat "$repository/.python-version")

# download_file BASE_URL SHA256 URL_PATH: prints the path of the verified file in the cache.
download_file() {
    local url=$1/$3 checksum=$2 cached_path=$cache_directory/$2
    if ! sha256sum --check --status <<<"$checksum  $cached_path" 2>/dev/null; then
        curl --fail --silent --show-error --location --retry 3 --output "$cached_path" "$url" ||
            exit_with_error "cannot download $url. With no internet, install from a kit"
        sha256sum --check --status <<<"$checksum  $cached_path" ||
            exit_with_error "$url does not match its locked SHA-256. Check your proxy or mirror"
    fi
    echo "$cached_path"
}

# unpack_conda_packages LOCK_NAME DIRECTORY [TAR_ARGUMENT...]
unpack_conda_packages() {
    local checksum url_path archive
    mkdir "$2"
    while read -r checksum url_path; do
        archive=$(download_file "$conda_forge_url" "$checksum" "$url_path")
        unzip -p "$archive" 'pkg-*' | zstd -dcq | tar -x --no-same-owner -C "$2" "${@:3}"
    done <"$kit_locks/$1.sha256"
}

# unpack_python ARCHITECTURE DIRECTORY. conda-forge's Python is relocatable, and needs glibc 2.17.
unpack_python() {
    unpack_conda_packages "python-$1" "$2"
    rm -rf "${2:?}"/{include,info,share,man,ssl,compiler_compat}
    find "$2" -name __pycache__ -prune -exec rm -r {} +
}

# The wheels need glibc 2.28, and the Nano has 2.27. python3 becomes a launcher for a newer one.
add_glibc() {
    unpack_conda_packages glibc-aarch64 "$kit/python/glibc" --wildcards --transform 's,.*/,,' \
        'aarch64-conda-linux-gnu/sysroot/lib64/*.so.*' info/licenses/LICENSE
    rm "$kit/python/bin/python3"
    install "$script_directory/glibc-launcher.sh" "$kit/python/bin/python3"
}

# fetch_locked_wheels LOCK_PATH PYTHON_VERSION ARCHITECTURE GLIBC_MINOR PIP_ARGUMENT...
fetch_locked_wheels() {
    local lock_path=$1 minor pip_options=("--python-version=$2" "--platform=manylinux2014_$3")
    for ((minor = 17; minor <= $4; minor++)); do
        pip_options=("--platform=manylinux_2_${minor}_$3" "${pip_options[@]}") # newest first
    done
    "$build_python" -I "$pip_wheel/pip" --quiet --disable-pip-version-check "${@:5}" \
        "${pip_options[@]}" --only-binary=:all: --no-deps --require-hashes -r "$lock_path" ||
        exit_with_error "cannot get the wheels in $lock_path. With no internet, install from a kit"
}

# Sets $wheel.
build_wheel() {
    fetch_locked_wheels "$project_locks/build.txt" "$python_version" "$(uname -m)" 17 \
        install --target "$work_directory/hatchling"
    (
        cd "$repository" && PYTHONPATH=$work_directory/hatchling "$build_python" -sP \
            -m hatchling build --target wheel --directory "$work_directory/dist"
    ) &>"$work_directory/log" ||
        exit_with_error "cannot build this checkout: $(cat "$work_directory/log")"
    wheel=$(echo "$work_directory"/dist/*.whl)
}

# Sets $shiftwatch_version.
install_python_packages() {
    local site_packages=$kit/python/lib/python$python_version/site-packages
    fetch_locked_wheels "$project_locks/runtime.txt" "$python_version" "$architecture" 28 \
        install --no-compile --target "$site_packages"
    unzip -q "$wheel" -d "$site_packages" || exit_with_error "$wheel is not a wheel"
    shiftwatch_version=$(sed -n 's/^Version: //p' "$site_packages"/shiftwatch-*.dist-info/METADATA) ||
        exit_with_error "$wheel is not a Shiftwatch wheel"
    rm -rf "${site_packages:?}/bin" # the shebangs of these scripts name $build_python
}

# add_tensorrt_server_packages GLIBC_MINOR PYTHON_VERSION...: the inputs of kit/make-worker.sh.
add_tensorrt_server_packages() {
    local version checksum url_path archive
    for version in "${@:2}"; do
        fetch_locked_wheels "$kit_locks/worker-$version.txt" "$version" aarch64 "$1" \
            download --dest "$kit/worker/$version"
    done
    read -r checksum url_path <"$kit_locks/pycuda-$target.sha256"
    archive=$(download_file https://files.pythonhosted.org/packages "$checksum" "$url_path")
    cp "$archive" "$kit/worker/pycuda.tar.gz"
}

write_manifests() {
    local digest
    # Identical inputs give the same release name, so that a repeated install changes nothing.
    digest=$(cat "$wheel" "$project_locks/runtime.txt" "$kit_locks"/*.{txt,sha256} \
        "$script_directory"/*.sh "$script_directory"/kit/* | sha256sum)
    echo "$shiftwatch_version-${digest:0:8}" >"$kit/RELEASE"
    echo "$target" >"$kit/TARGET"
    chmod -R u=rwX,go=rX "$kit"
    list_links_and_executables "$kit" >"$kit/LAYOUT"
    (cd "$kit" && find . -type f -print0 | sort -z | xargs -0 sha256sum) >"$work_directory/SHA256SUMS"
    mv "$work_directory/SHA256SUMS" "$kit"
}

target='' wheel='' output_directory=''
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) print_usage && exit ;;
    --target | --wheel)
        [ -n "${2-}" ] || exit_with_error "$1 needs a value"
        printf -v "${1#--}" %s "$2"
        shift
        ;;
    -*) exit_with_error "$1 is not an option. See --help" ;;
    *)
        [ -z "$output_directory" ] || exit_with_error "expected one output directory. See --help"
        output_directory=$1
        ;;
    esac
    shift
done
[ -n "$output_directory" ] || exit_with_error "the output directory is missing. See --help"
[ ! -e "$output_directory" ] || exit_with_error "$output_directory already exists. Name a new directory"
[ -z "$wheel" ] || [ -f "$wheel" ] || exit_with_error "there is no wheel at $wheel"
target=${target:-$(detect_target)}
case $target in
x86_64) architecture=x86_64 ;;
aarch64 | nano | orin) architecture=aarch64 ;;
*) exit_with_error "$target is not a target. Use x86_64, aarch64, nano or orin" ;;
esac
require_programs curl:curl unzip:unzip zstd:zstd

parent_directory=$(dirname "$(readlink -m "$output_directory")")
work_directory=$(mkdir -p "$parent_directory" && mktemp -d "$parent_directory/.kit-XXXXXX") ||
    exit_with_error "cannot create $output_directory. Its parent must be a writable directory"
trap 'rm -rf "$work_directory"' EXIT
kit=$work_directory/kit build_python=$work_directory/python/bin/python3
mkdir -p "$kit" "$cache_directory"
export PIP_ROOT_USER_ACTION=ignore PIP_CERT=${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}

log_message "Getting Python $python_version"
unpack_python "$(uname -m)" "$work_directory/python"
unpack_python "$architecture" "$kit/python"
pip_wheel=$(echo "$work_directory/python/lib/python$python_version"/ensurepip/_bundled/pip-*.whl)
[ -n "$wheel" ] || build_wheel

log_message "Getting the dependencies for $target"
install_python_packages
case $target in
nano)
    add_glibc
    add_tensorrt_server_packages 27 3.6
    ;;
orin) add_tensorrt_server_packages 28 3.10 3.12 ;;
esac
cp -r "$script_directory/kit/." "$script_directory"/{common.sh,install.sh} "$kit"

# The service cannot write bytecode. Hash-based .pyc files stay valid if a copy changes mtimes.
log_message "Compiling bytecode"
"$build_python" -I -m compileall -qq -j0 --invalidation-mode checked-hash \
    -x '/(tests?|idlelib|tkinter|transformers|quantization|tools)/' \
    "$kit/python/lib/python$python_version"
write_manifests
mv -T "$kit" "$output_directory"
log_message "Built the kit of $(cat "$output_directory/RELEASE") for $target"
