#!/usr/bin/env bash
# What the dist_* and slurm_* scripts share:
#   launch.sh torchrun PROCESSES SCRIPT [ARGS...]
#   launch.sh srun PARTITION JOB_NAME SCRIPT [ARGS...]
# `exec` throughout, so that SIGTERM reaches the run and it can save.
set -eu
tools=$(dirname "$0")
export PYTHONPATH="$tools/..${PYTHONPATH:+:$PYTHONPATH}"

if [ "$1" = torchrun ]; then
    exec "${PYTHON:-python}" -m torch.distributed.run \
        --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$2" \
        --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
        "$tools/$3" "${@:4}" --launcher pytorch
fi

tasks=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
gres=--gres=gpu:$per_node
[ "${DEVICE:-gpu}" = cpu ] && gres=
# shellcheck disable=SC2086  # $gres may be empty, and $SRUN_ARGS is several words.
exec srun -p "$2" --job-name="$3" $gres --ntasks="$tasks" --ntasks-per-node="$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u "$tools/$4" "${@:5}" --launcher slurm
