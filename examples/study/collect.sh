#!/bin/sh
for t in [0-9]*/; do
    awk -v t="${t%/}" '{ sum += $1 } END { print t, sum }' "$t"/energy.*
done >table.txt
