#!/bin/sh
# Stands in for Slurm's scontrol, which scripts use to find their nodes.
case "$1 $2" in
    'show hostname' | 'show hostnames') printf '%s\n' "${3:-$SLURM_JOB_NODELIST}" | tr , '\n' ;;
    *) echo "offerd: of scontrol, only 'show hostnames' works here" >&2 && exit 1 ;;
esac
