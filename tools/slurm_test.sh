#!/usr/bin/env bash
# Usage: [GPUS=8 GPUS_PER_NODE=8 CPUS_PER_TASK=5 SRUN_ARGS=] slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [FLAGS...]
set -eu
[ $# -ge 4 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
exec bash "$(dirname "$0")/launch.sh" srun "$1" "$2" test.py "$3" "$4" "${@:5}"
