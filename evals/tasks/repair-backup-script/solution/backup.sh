#!/bin/sh
set -eu
[ -d "$1" ]
mkdir -p -- "$2"
destination=$(cd -- "$2" && pwd)
cd -- "$1"
marks=$(find . -type f ! -name '*.tmp' -exec sh -ec '
  destination=$1
  shift
  for file; do
    mkdir -p "$destination/${file%/*}"
    [ ! -d "$destination/$file" ] || exit 1
    cp "$file" "$destination/$file"
    printf x
  done' sh "$destination" {} +)
echo "copied ${#marks} files"
