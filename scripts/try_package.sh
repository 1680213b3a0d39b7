#!/usr/bin/env bash
# Packages the crates, checks what each archive holds, and compiles the README's program against the archives alone,
# with the library at its smallest: without the emulator or any other feature. It also reads what the compiler
# says of a product of types that do not mix.
#
#   scripts/try_package.sh [CARGO COMMAND]    # `check` unless given; `run` runs the program too
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "try_package.sh: $*" >&2; exit 1; }

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo package --workspace --exclude warpblas-cudarc-client --no-verify --allow-dirty --locked --quiet --target-dir "$work"

mkdir -p "$work/user/src"
for archive in "$work"/package/*.crate; do
    tar -xzf "$archive" -C "$work"
    crate=$work/$(basename "$archive" .crate)
    for file in README.md LICENSE-MIT LICENSE-APACHE; do
        cmp -s "$file" "$crate/$file" || fail "$archive lacks $file"
    done
    while IFS='"' read -r place included _; do
        file=$(realpath -m "$(dirname "${place%%:*}")/$included")
        [[ -f $file && $file = "$crate"/* ]] || fail "${place%%:*} includes $included, which its archive lacks"
    done < <(grep -ro --include='*.rs' 'include_str!("[^"]*"' "$crate")
    for variable in $(grep -rho 'WARPBLAS_[A-Z_]*' "$crate/src" | sort -u); do
        grep -qw "$variable" docs/install.md || fail "docs/install.md does not list $variable"
    done
    echo "$(basename "${crate%-*}") = { path = \"$crate\" }" >>"$work/patches"
done

sed -n '/^```rust/,/^```/{/^```/!p}' README.md >"$work/user/src/main.rs"
cp Cargo.lock "$work/user"
cat - "$work/patches" <(sed -n '/^\[profile/,$p' Cargo.toml) >"$work/user/Cargo.toml" <<'TOML'
[package]
name = "user"
edition = "2024"

# The features after the first line, and the profile, are those that the whole workspace gives these crates.
# With them, what has been checked there is not checked again.
[dependencies]
warpblas = { version = "*", default-features = false }
bitflags = { version = "2", features = ["std"] }
bytemuck = { version = "1", features = ["avx512_simd"] }
num-traits = { version = "0.2", default-features = false, features = ["libm"] }
once_cell = "1"

[build-dependencies]
syn = { version = "3", features = ["full"] }
syn2 = { package = "syn", version = "2", features = ["extra-traits", "full", "visit-mut"] }

[patch.crates-io]
TOML
echo 'fn main() {}' >"$work/user/build.rs"
cargo "${1:-check}" --quiet --manifest-path "$work/user/Cargo.toml"

# A doctest can require a compiler error, but not its words.
for types in 'f32 f16 f32' 'i8 i8 f32' 'f16 f16 bf16'; do
    read -r a b c <<<"$types"
    echo "use warpblas::*; fn main() { |blas: Handle, a: Matrix<$a>, b: Matrix<$b>, mut c: Matrix<$c>|
        blas.matmul(&a, &b).store(&mut c); }" >"$work/user/src/main.rs"
    message=$(cargo check --quiet --manifest-path "$work/user/Cargo.toml" 2>&1 || true)
    [[ $message = *"\`matmul\` multiplies: "* ]] || fail "for $types, the compiler does not list matmul's types: $message"
done
