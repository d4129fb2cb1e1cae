#!/bin/sh
# Stands in for Slurm's srun. The script runs on every node, so this starts only this node's share of the tasks.
tasks=$SLURM_NTASKS
while [ $# -gt 0 ]; do
    case $1 in
        --) shift && break ;;
        -n | --ntasks) tasks=$2 && shift ;;
        -n* | --ntasks=*) tasks=${1##*[!0-9]} ;;
        -[ABCDGJLNScdeimopqrtwx] | --cpus-per-task | --nodes | --gres | --gpus | --mem | --mpi | --time | --ntasks-per-node) shift ;;
        -*) ;;
        *) break ;;
    esac
    shift
done

per_node=$(((tasks + SLURM_NNODES - 1) / SLURM_NNODES))
export SLURM_NTASKS="$tasks" SLURM_LOCALID=0 SLURM_PROCID=$((SLURM_NODEID * per_node))
[ "$SLURM_PROCID" -lt "$tasks" ] || exit 0
[ "$per_node" -gt 1 ] || exec "$@"

started= status=0
while [ "$SLURM_LOCALID" -lt "$per_node" ] && [ "$SLURM_PROCID" -lt "$tasks" ]; do
    "$@" &
    started="$started $!" SLURM_LOCALID=$((SLURM_LOCALID + 1)) SLURM_PROCID=$((SLURM_PROCID + 1))
done
for task in $started; do
    wait "$task" || status=$?
done
exit $status
