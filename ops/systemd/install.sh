#!/bin/sh
# Copies the units into a folder of systemd's, and starts nothing.
set -eu
here=$(dirname "$0")
target=${1:-/etc/systemd/system}
install -D -m 644 -t "$target" "$here"/*.service "$here"/*.timer
for unit in "$here"/*.service; do
    install -D -m 644 -t "$target/$(basename "$unit").d" "$here/common.conf"
done
