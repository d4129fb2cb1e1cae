#!/bin/sh
# Stands in for Slurm's srun. The script runs on every node, so this starts only this node's share of the tasks.
ignore() {
    echo "offerd: warning: srun ignores $1" >&2
}

tasks=$SLURM_NTASKS
while [ $# -gt 0 ]; do
    case $1 in
        --) shift && break ;;
        -n | --ntasks) tasks=$2 && shift ;;
        -n* | --ntasks=*) tasks=${1##*[!0-9]} ;;
        -[Deio] | --chdir | --error | --export | --input | --output) ignore "$1" && shift ;;
        -[Deio]* | --chdir=* | --error=* | --export=* | --input=* | --output=*) [ "$1" = --export=ALL ] || ignore "$1" ;;
        --*=* | --contiguous | --exact | --exclusive | --kill-on-bad-exit | --label | --no-kill | --overcommit | --overlap) ;;
        --oversubscribe | --preserve-env | --pty | --quiet | --spread-job | --unbuffered | --verbose | --whole) ;;
        -[ABCGJLMNSTWcdmpqrtwx] | --*) shift ;;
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
# Only the first task gets the input.
exec 9<&0
while [ "$SLURM_LOCALID" -lt "$per_node" ] && [ "$SLURM_PROCID" -lt "$tasks" ]; do
    "$@" <&9 9<&- &
    exec 9< /dev/null
    started="$started $!" SLURM_LOCALID=$((SLURM_LOCALID + 1)) SLURM_PROCID=$((SLURM_PROCID + 1))
done
for task in $started; do
    wait "$task" || status=$?
done
exit $status
