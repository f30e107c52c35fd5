# shellcheck shell=bash
# What the scripts share. They run from the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export KERF_DEV_CACHE=${KERF_DEV_CACHE:-$HOME/.cache/kerf-dev}

# packages GROUP... prints those groups' packages, one a line.
packages() {
    awk -v groups=" $* " 'index(groups, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' scripts/packages.txt
}

# stamped FILE TEXT succeeds if FILE holds TEXT.
stamped() { [[ -f $1 && $(<"$1") == "$2" ]]; }
