#!/bin/sh
# nvidia-cuda-mps-control for gpudra's simulated GPUs. It needs only what busybox has.
#
# A shell cannot open a socket, so `control` is a FIFO here. Each command names a FIFO for its answer.

if [ $# -gt 0 ]; then
    [ -z "${GPUDRA_MACHINE:-}" ] || exec "$GPUDRA_PYTHON" -P -m adapters.fake_gpu.mps_daemon "$GPUDRA_MACHINE" "$@"
    echo "On simulated GPUs the node starts the daemon. Give commands on standard input." >&2
    exit 1
fi

pipe=${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}

no_daemon() {
    echo "Cannot find MPS control daemon process" >&2
    exit 1
}

while read -r command || [ -n "$command" ]; do
    [ -n "$command" ] || continue
    [ -p "$pipe/control" ] || no_daemon
    answer=$(mktemp -u "$pipe/answer.XXXXXX") && mkfifo -m 622 "$answer" || exit 1
    timeout 5 sh -c 'printf "%s %.500s\n" "${2##*/}" "$3" >"$1" && exec cat "$2"' - "$pipe/control" "$answer" "$command"
    status=$?
    rm -f "$answer"
    [ $status -eq 0 ] || no_daemon
done
