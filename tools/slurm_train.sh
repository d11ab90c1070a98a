#!/usr/bin/env bash
# Usage: [GPUS=8 GPUS_PER_NODE=8 CPUS_PER_TASK=5 SRUN_ARGS=] slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [FLAGS...]
set -eu
[ $# -ge 4 ] || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
exec bash "$(dirname "$0")/launch.sh" srun "$1" "$2" train.py "$3" --work-dir "$4" "${@:5}"
