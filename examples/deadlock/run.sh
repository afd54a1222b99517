#!/bin/sh -e
# Find out where a job hangs. stacks.txt has what this prints. The nodes need eu-stack or gdb.
mpicc -g -o deadlock deadlock.c
job=$(condor-mpi submit -N 2 -c 2 --time-limit 5m "$@" ./deadlock)
until condor-mpi stacks "$job" 2>/dev/null | grep -q read_input; do sleep 2; done
sleep 2
condor-mpi stacks "$job"
condor-mpi stop "$job"
