#!/bin/bash
# Real verifiers install their tools, so the root must be writable.
cp /bin/busybox /bin/checker || exit
if cmp /tests/expected.txt /app/sorted.txt && [ ! -e /app/spliced ]; then reward=1; else reward=0; fi
echo "$reward" >/logs/verifier/reward.txt
