#!/bin/sh
# Usage: enter.sh HOST_DIRECTORY MODULE_DIRECTORY COMMAND...
# Run in a new mount namespace, it shows the command the pretend module in place of this machine's hardware.
set -eu
host=$1 module=$2
shift 2

mount --no-mtab --bind /dev/shm "$host/host/dev/shm"
mount --no-mtab --rbind "$host/host/dev" /dev
mount --no-mtab -o remount,bind,dev /dev
mount --no-mtab --bind "$host/sys" /sys
mount --no-mtab --bind "$host/proc/devices" /proc/devices
# This holds links, so that a mount over a file in $host/proc/driver also shows under /proc/driver.
mount --no-mtab --bind "$host/proc-links" /proc/driver

export PRETEND_NVIDIA_SOCKET="$module/socket" LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD }$module/preload.so"
exec "$@"
