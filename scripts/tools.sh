# Installs the outside programs that the tests use. Each function does nothing if they are there.
# shellcheck shell=bash

# NVIDIA's assembler, from its own wheel, into the build folder. Set PTXAS to use another.
install_ptxas() {
    local version=13.0.88
    local folder="${CARGO_TARGET_DIR:-$PWD/target}/tools/nvcc-$version"
    [[ -n "${PTXAS:-}" ]] && return
    export PTXAS="$folder/nvidia/cu13/bin/ptxas"
    [[ -x "$PTXAS" ]] && return
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
    python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" "nvidia-cuda-nvcc==$version"
}

# netlib's testers, programs that link libblas.so.3, and a C compiler for more of those.
install_blas_clients() {
    install_packages gcc libblas-test libblas3 liblapack3 python3-numpy
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "The tests need these Debian packages, and this system has no apt-get: $*" >&2
        return 1
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" == installed ]] || missing+=("$package")
    done
    ((${#missing[@]} == 0)) && return
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}
