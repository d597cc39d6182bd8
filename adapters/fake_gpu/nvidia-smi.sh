#!/bin/sh
# nvidia-smi for a container on gpudra's simulated GPUs. It uses only the shell's own commands, and reads
# its facts as data from the files that gpudra mounts, one for each of this container's GPUs and partitions.
facts=${GPUDRA_FAKE_GPU_FACTS:-/run/gpudra-fake-gpu}
mode=summary fields='' format='' only=''

fail() {
    status=$1
    shift
    printf '%s\n' "$@"
    exit "$status"
}

is_selected() {
    case ",$only," in ,, | *",$index,"* | *",$uuid,"* | *",$bus_id,"*) return 0 ;; esac
    return 1
}

# Calls $1 for each selected GPU. As on real GPUs, a container's indexes count from 0.
each_gpu() {
    index=0 last=''
    for file in "$facts"/cards/*; do
        [ -f "$file" ] || continue
        { read -r uuid; read -r name; read -r mib; read -r bus_id; read -r capability; read -r mig; } <"$file"
        [ "$uuid" != "$last" ] || continue
        last=$uuid
        if is_selected; then "$1"; fi
        index=$((index + 1))
    done
}

# Calls $1 for each of the current GPU's partitions. Their files repeat the GPU's six lines.
each_partition() {
    number=0
    for part in "$facts"/cards/*_"$uuid"_*; do
        [ -f "$part" ] || continue
        { for _ in 1 2 3 4 5 6; do read -r _; done; read -r profile; read -r part_uuid; read -r part_mib; } <"$part"
        "$1"
        number=$((number + 1))
    done
}

count_gpu() { selected=$((selected + 1)); }

list_partition() { printf '  MIG %-11s Device %2s: (UUID: %s)\n' "$profile" "$number" "$part_uuid"; }

list_gpu() {
    printf 'GPU %s: %s (UUID: %s)\n' "$index" "$name" "$uuid"
    each_partition list_partition
}

summarize_partition() {
    printf '|        MIG %-22s | Device %-9s | %20s |\n' "$profile" "$number" "0MiB / ${part_mib}MiB"
}

summarize_gpu() {
    memory="0MiB / ${mib}MiB"
    [ "$mib" = '[N/A]' ] && memory='Not Supported'
    printf '| %3s  %-28.28s | %-16s | %20s |\n' "$index" "$name" "$bus_id" "$memory"
    each_partition summarize_partition
}

# Sets `title`, `value` and `unit` for the field $1.
look_up() {
    title=$1 unit=''
    case $1 in
        index) value=$index ;;
        count) value=$selected ;;
        name | gpu_name) title=name value=$name ;;
        uuid | gpu_uuid) title=uuid value=$uuid ;;
        pci.bus_id | gpu_bus_id) title=pci.bus_id value=$bus_id ;;
        driver_version) value=$driver ;;
        compute_cap) value=$capability ;;
        mig.mode.current | mig.mode.pending) value=$mig ;;
        memory.total | memory.free) value=$mib unit=MiB ;;
        memory.used) value=0 unit=MiB; [ "$mib" = '[N/A]' ] && value=$mib ;;
        utilization.gpu | utilization.memory) value=0 unit=% ;;
        power.draw | power.limit) value='[N/A]' unit=W ;;
        temperature.gpu | fan.speed | serial | pstate | compute_mode | persistence_mode) value='[N/A]' ;;
        *) fail 2 "Field \"$1\" is not a valid field to query." ;;
    esac
}

heading() { cell="$title${unit:+ [$unit]}"; }

reading() {
    case "$value,$format" in
        '[N/A]',* | *nounits*) cell=$value ;;
        *) cell="$value${unit:+ $unit}" ;;
    esac
}

# Sets `row` to the queried fields, each rendered by $1.
make_row() {
    row='' rest="$fields,"
    while [ -n "$rest" ]; do
        field=${rest%%,*} rest=${rest#*,}
        look_up "${field# }"
        "$1"
        row="${row:+$row, }$cell"
    done
}

query_gpu() {
    make_row reading
    printf '%s\n' "$row"
}

while [ $# -gt 0 ]; do
    case $1 in
        -L | --list-gpus) mode=list ;;
        --version) mode=version ;;
        --query-gpu=*) mode=query fields=${1#*=} ;;
        --format=*) format=${1#*=} ;;
        --id=*) only=${1#*=} ;;
        --query-gpu | --format | -i | --id)
            [ $# -gt 1 ] || fail 2 "Option $1 needs a value."
            case $1 in --query-gpu) mode=query fields=$2 ;; --format) format=$2 ;; *) only=$2 ;; esac
            shift
            ;;
        *) fail 2 "This nvidia-smi is simulated by gpudra, and does not know $1." \
            'It takes no option, -L, --version, -i ID, or --query-gpu=FIELDS --format=csv[,noheader][,nounits].' ;;
    esac
    shift
done

{ read -r driver; read -r cuda; } <"$facts/driver"
selected=0
each_gpu count_gpu
[ "$selected" -gt 0 ] || fail 6 'No devices were found'

case $mode in
    list) each_gpu list_gpu ;;
    version) printf 'NVIDIA-SMI version  : %s\nDRIVER version      : %s\nCUDA Version        : %s\n' "$driver" "$driver" "$cuda" ;;
    query)
        make_row heading
        case $format in *noheader*) ;; *) printf '%s\n' "$row" ;; esac
        each_gpu query_gpu
        ;;
    summary)
        rule='+-----------------------------------------------------------------------------+'
        printf '%s\n| NVIDIA-SMI %-14s Driver Version: %-14s CUDA Version: %-4s |\n' "$rule" "$driver" "$driver" "$cuda"
        printf '%s\n| GPU  %-28s | %-16s | %20s |\n%s\n' "$rule" 'Name (simulated by gpudra)' Bus-Id Memory-Usage "$rule"
        each_gpu summarize_gpu
        printf '%s\n' "$rule"
        ;;
esac
