#!/usr/bin/env bash
# Checks the dependencies' licences and sources against deny.toml, and that each is used, after installing the tools.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

install_dependency_linters
# Advisories would need the network, and would fail an unchanged commit on a later day.
"$tools/dependencies/bin/cargo-deny" --locked check licenses bans sources
"$tools/dependencies/bin/cargo-machete" crates
