#!/usr/bin/env bash
# Checks that what each release offered is still there: the crates' API, the libraries' symbols and the command's
# flags, and that the command opens the files that the release wrote. Each folder of `releases` describes one.
#
#   scripts/compare_releases.sh BUILD                   # the folder with the command and the libraries
#   scripts/compare_releases.sh BUILD --record FOLDER   # lists the symbols and flags of a new release
set -euo pipefail

fail() { echo "compare_releases.sh: $*" >&2; exit 1; }
[[ $# = 1 || ($# = 3 && $2 = --record) ]] || fail "usage: compare_releases.sh BUILD [--record FOLDER]"
build=$(realpath "$1")
export LC_ALL=C

symbols() { nm -D --defined-only --format=just-symbols "$build/libwarpblas_$1.so" | sort; }

# A line for each subcommand, each spelling of an option with whether it takes a value, and each value that is listed.
flags() {
    local command
    for command in $("$build/warpblas" -h | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p' | grep -vx help); do
        echo "$command"
        "$build/warpblas" "$command" -h | awk -v command="$command" '/^ +-/ {
            for (last = 1; $last ~ /,$/; last++) {}
            value = $(last + 1) ~ /^</ ? " VALUE" : ""
            for (each = 1; each <= last; each++) { name = $each; sub(/,$/, "", name); print command, name value }
            if (match($0, /possible values: [^]]*/)) {
                count = split(substr($0, RSTART + 17, RLENGTH - 17), values, ", ")
                for (each = 1; each <= count; each++) print command, name, values[each]
            }
        }'
    done | sort
}

# Each name, word and measured sample in the rows of a benchmark's file, with its path. The rest follows from them.
facts() {
    jq -r '.rows[] | .name as $row | {samples, reason, work} | paths(scalars) as $path
        | "\($row) \($path) \(getpath($path) | if type == "number" and . > 0 then log * 1e9 | round else . end)"' "$1" | sort
}

listing() { if [[ $1 = flags ]]; then flags; else symbols "$1"; fi; }
listings=(blas cublas offload flags)

if [[ $# = 3 ]]; then
    for name in "${listings[@]}"; do listing "$name" >"$3/$name.txt"; done
    exit
fi

cd "$(dirname "$0")/.."
source scripts/tools.sh
install_semver_checks
install_packages jq
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# 0.1.0 had neither the offload library nor warpblas-mpi.
for release in releases/*/; do
    version=$(basename "$release")
    for name in "${listings[@]}"; do
        [[ $name != offload || $version != 0.1.0 ]] || continue
        missing=$(comm -23 "$release/$name.txt" <(listing "$name"))
        [[ -z $missing ]] || fail "$version had these, in $name.txt, and they are gone:"$'\n'"$missing"
    done

    for saved in "$release"/bench*.json; do
        "$build/warpblas" bench --from "$saved" --chart "$work/chart.svg" --json "$work/again.json" >/dev/null
        missing=$(comm -23 <(facts "$saved") <(facts "$work/again.json"))
        [[ -z $missing ]] || fail "opening $saved loses these:"$'\n'"$missing"
    done

    commit=$(<"$release/commit")
    git cat-file -e "$commit^{commit}" || fail "$version is commit $commit, which this clone lacks; fetch the whole history"
    packages=(--package warpblas)
    [[ $version = 0.1.0 ]] || packages+=(--package warpblas-mpi)
    "$SEMVER_CHECKS" semver-checks "${packages[@]}" --all-features --baseline-rev "$commit" --release-type minor
    echo "all that $version offered is still there"
done
