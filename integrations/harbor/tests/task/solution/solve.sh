#!/bin/bash
[ "$ORDER" = ascending ] && sort -n /app/numbers.txt >sorted.txt
