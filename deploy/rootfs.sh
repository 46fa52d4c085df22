#!/bin/sh
# rootfs.sh FOLDER PROGRAM...
#
# Fills FOLDER with an image's files: the programs, the libraries that they load and this machine's root certificates.
set -eu
folder=$1
shift

mkdir -p "$folder/usr/local/bin" "$folder/etc/ssl/certs"
cp /etc/ssl/certs/ca-certificates.crt "$folder/etc/ssl/certs/"
for program in "$@"; do
  cp "$program" "$folder/usr/local/bin/"
  ldd "$program" 2>/dev/null | grep -o '/[^ ]*' | while read -r library; do
    cp --dereference --parents "$library" "$folder"
  done
done
