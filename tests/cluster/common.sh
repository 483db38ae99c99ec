# shellcheck shell=bash
# What every script of the cluster tests needs.

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=${HERE%/tests/cluster}
export WORK=$ROOT/target/cluster

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
usage() { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }

need() { # PROGRAM...
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is missing; .ci/run lists what to install"
  done
}

use_tools() { # NAME...
  local folder
  folder=$("$ROOT/scripts/tools" "$@")
  PATH=$folder:$PATH
}

wait_for() { # SECONDS WHAT COMMAND...: until the command succeeds
  local deadline=$((SECONDS + $1)) output
  until output=$("${@:3}" 2>&1); do
    ((SECONDS < deadline)) || die "waited $1 s for $2${output:+: $output}"
    sleep "${POLL:-0.5}"
  done
}

holds_for() { # SECONDS WHAT COMMAND...: the command succeeds throughout
  local deadline=$((SECONDS + $1)) output
  while output=$("${@:3}" 2>&1); do
    ((SECONDS < deadline)) || return 0
    sleep 1
  done
  die "expected that $2${output:+: $output}"
}

check() { holds_for 0 "$@"; } # WHAT COMMAND...
