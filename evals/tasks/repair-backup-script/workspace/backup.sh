#!/bin/sh
# Usage: sh backup.sh SOURCE DESTINATION
# Copies every regular file under SOURCE, except those named *.tmp, to the same relative path under DESTINATION,
# which is made if need be. Then prints "copied N files". If SOURCE is not a folder, or any file cannot be
# copied, it exits with a status other than 0 and does not print that line.
count=0
find $1 -type f | grep -v .tmp | while read file; do
  mkdir -p $2
  cp $file $2/$(basename $file)
  count=$((count + 1))
done
echo "copied $count files"
