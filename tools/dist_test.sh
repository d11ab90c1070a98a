#!/usr/bin/env bash
# Usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500] dist_test.sh CONFIG CHECKPOINT PROCESSES [FLAGS...]
set -eu
[ $# -ge 3 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
exec bash "$(dirname "$0")/launch.sh" torchrun "$3" test.py "$1" "$2" "${@:4}"
