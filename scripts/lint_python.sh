#!/usr/bin/env bash
# Runs ruff and mypy, after installing them.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

install_python_linters
export PYTHONPATH=$tools/linters
"$tools/linters/bin/ruff" format --check
"$tools/linters/bin/ruff" check
python3 -m mypy
