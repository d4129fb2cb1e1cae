#!/bin/sh
# Starts a script that was written for Slurm, with Slurm's variables, folder and output files.
here=$OFFERD_SANDBOX/.sbatch
export PATH="$here/bin:$PATH"
[ -d "$HOME" ] || export HOME="$OFFERD_SANDBOX"

export SLURM_JOB_ID="$OFFERD_JOB_ID"
if [ -n "${SLURM_ARRAY_TASK_COUNT:-}" ]; then
    export SLURM_ARRAY_JOB_ID="$OFFERD_JOB_ID" SLURM_ARRAY_TASK_ID="$OFFERD_TASK_INDEX"
    SLURM_JOB_ID=${OFFERD_JOB_ID}_$OFFERD_TASK_INDEX
fi
export SLURM_JOBID="$SLURM_JOB_ID" SLURM_RESTART_COUNT=$((OFFERD_ATTEMPT - 1)) SLURMD_NODENAME="$OFFERD_AGENT_NAME"
export SLURM_NODEID="${OFFERD_RANK:-0}" SLURM_LOCALID=0 SLURM_JOB_NODELIST="$OFFERD_AGENT_NAME"
export SLURM_PROCID=$((SLURM_NODEID * SLURM_NTASKS_PER_NODE))
if [ -n "${OFFERD_PEERS:-}" ]; then
    SLURM_JOB_NODELIST=$(printf %s "$OFFERD_PEERS" | sed -e 's/:[0-9]*,/,/g' -e 's/:[0-9]*$//' -e 's/[][]//g')
    first=${OFFERD_PEERS%%,*}
    export MASTER_ADDR="${SLURM_JOB_NODELIST%%,*}" MASTER_PORT="${first##*:}"
fi
export SLURM_NODELIST="$SLURM_JOB_NODELIST"

if [ ! -d "$SLURM_SUBMIT_DIR" ] || [ ! -w "$SLURM_SUBMIT_DIR" ]; then
    [ -z "$SLURM_SUBMIT_DIR" ] || [ -n "$OFFERD_SBATCH_CHDIR" ] ||
        echo "offerd: agent $OFFERD_AGENT_NAME has no $SLURM_SUBMIT_DIR to write in, so the script runs in its sandbox" >&2
    SLURM_SUBMIT_DIR=$OFFERD_SANDBOX
fi
cd "${OFFERD_SBATCH_CHDIR:-$SLURM_SUBMIT_DIR}" || exit 1

# Sets $file to the pattern $1, with each %j and its like filled in.
fill_in() {
    rest=$1 file= is_shared=${SLURM_ARRAY_TASK_ID:-}
    while [ "${rest#*%}" != "$rest" ]; do
        file=$file${rest%%"%"*} rest=${rest#*%}
        width=${rest%%[!0-9]*}
        rest=${rest#"$width"}
        letter=${rest%"${rest#?}"}
        rest=${rest#?}
        case $letter in
            j | J) file=$file$SLURM_JOB_ID is_shared= ;;
            A) file=$file$OFFERD_JOB_ID ;;
            a) file=$file$(printf "%0${width:-1}d" "${SLURM_ARRAY_TASK_ID:-0}") is_shared= ;;
            n | t) file=$file$(printf "%0${width:-1}d" "$SLURM_NODEID") ;;
            N) file=$file$OFFERD_AGENT_NAME ;;
            u) file=$file$USER ;;
            x) file=$file$SLURM_JOB_NAME ;;
            %) file=$file% ;;
            *) file=$file%$width$letter ;;
        esac
    done
    file=$file$rest
}

# Copies what comes through the pipe $2 to the file of pattern $1, and to standard output for `offerd job logs`. It
# outlives SIGTERM, so that the script's last words are kept.
copy() {
    fill_in "$1"
    mkdir -p -- "$(dirname -- "$file")" && true >> "$file" && mkfifo "$2" || exit 1
    # A file that the tasks of an array share is never emptied, since others may have written to it.
    [ "$OFFERD_ATTEMPT" -gt 1 ] || [ -n "${OFFERD_SBATCH_APPEND:-}$is_shared" ] || true > "$file"
    (trap '' TERM && exec tee -a -- "$file" < "$2") &
    copiers="$copiers $!"
}

copiers= errors=$here/out
copy "$OFFERD_SBATCH_OUTPUT" "$here/out"
if [ -n "$OFFERD_SBATCH_ERROR" ]; then
    errors=$here/err
    copy "$OFFERD_SBATCH_ERROR" "$errors" >&2
fi
unset OFFERD_SBATCH_APPEND OFFERD_SBATCH_CHDIR OFFERD_SBATCH_OUTPUT OFFERD_SBATCH_ERROR

trap : TERM
(exec "$here/script" "$@" > "$here/out" 2> "$errors")
status=$?
# A process that the script has left behind would keep a pipe open for ever.
(sleep 5 && kill -s KILL $copiers) > /dev/null 2>&1 &
wait $copiers
exit $status
