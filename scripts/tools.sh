# Installs the outside programs that the tests use. Each function does nothing if they are there.
# shellcheck shell=bash

# NVIDIA's assembler in a current and in the oldest supported version. Set the variables to use others.
tools="${CARGO_TARGET_DIR:-$PWD/target}/tools"
export PTXAS="${PTXAS:-$tools/nvidia/cu13/bin/ptxas}"
export OLDEST_PTXAS="${OLDEST_PTXAS:-$tools/oldest/nvidia/cuda_nvcc/bin/ptxas}"
# NVIDIA's cuBLAS, with the headers that its own need.
export NVIDIA_CUBLAS="${NVIDIA_CUBLAS:-$tools/cublas/nvidia/cu13}"
SEMVER_CHECKS="${SEMVER_CHECKS:-$tools/bin/cargo-semver-checks}"

# Optimising it takes far longer than all that it then does.
install_semver_checks() {
    [[ -x "$SEMVER_CHECKS" ]] || env -u CARGO_TARGET_DIR cargo install --quiet --locked --debug --root "$tools" \
        --config 'profile.dev.package."*".opt-level=0' --config profile.dev.debug=false cargo-semver-checks@0.51.0
}

install_ptxas() {
    [[ -x "$PTXAS" ]] || install_wheel "$tools" nvidia-cuda-nvcc==13.0.88
    [[ -x "$OLDEST_PTXAS" ]] || install_wheel "$tools/oldest" nvidia-cuda-nvcc-cu12==12.0.140
}

install_cublas() {
    [[ -d "$NVIDIA_CUBLAS" ]] || install_wheel "$tools/cublas" \
        nvidia-cublas==13.1.0.3 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
}

install_python_linters() {
    [[ -d "$tools/linters" ]] || pip_install "$tools/linters" ruff==0.17.8 mypy==2.5.0 hatchling==1.33.0 numpy==2.4.6
}

# conda-forge has them ready built, where `cargo install` would take many minutes.
install_dependency_linters() {
    [[ -x "$tools/dependencies/bin/cargo-deny" ]] || micromamba create --yes --quiet --prefix "$tools/dependencies" \
        --override-channels --channel conda-forge cargo-deny=0.19.0 cargo-machete=0.9.1
}

install_wheel() { pip_install "$@" --no-deps; }

pip_install() {
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
    python3 -m pip install --quiet --disable-pip-version-check --target "$@"
}

# netlib's testers, programs that link libblas.so.3, and compilers for more of those.
install_blas_clients() {
    install_packages gcc g++ pkg-config libblas-dev libblas-test libblas3 liblapack3 liblapack-test python3-numpy python3-venv
}

# Every build with `--all-features` needs MPI's headers, and libclang to read them. The tests also need ScaLAPACK.
install_mpi() {
    install_packages gcc libc6-dev libclang-dev libopenmpi-dev openmpi-bin libscalapack-openmpi-dev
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
