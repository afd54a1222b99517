#!/bin/sh
# Runs once on each node.
exec torchrun --nnodes "$NNODES" --node-rank "$NODE_RANK" --nproc-per-node 1 \
    --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" train.py
