#!/usr/bin/env bash
# Runs four ranks in network namespaces of their own, over TCP, and compares the bytes that reach each one's interface with
# those that the ranks count. It needs root and iproute2, changes nothing in the machine's own namespace, and removes what it made.
#
#   scripts/mpi/namespaces.sh MPI_BENCH [ORDER [BLOCK]]
set -euo pipefail
[[ -x ${1:-} ]] || { echo "usage: namespaces.sh MPI_BENCH [ORDER [BLOCK]]" >&2; exit 1; }
bench=$(realpath "$1") prefix=warpblas$$ work=$(mktemp -d) made=()
hosts=(0 1 2 3)

clean_up() {
    for name in "${made[@]}"; do ip netns delete "$name"; done
    rm -rf "$work"
}
trap clean_up EXIT

add_namespace() {
    ip netns add "$1"
    made+=("$1")
    ip -n "$1" link set lo up
}

# The switch has a bridge, and runs mpirun.
switch=$prefix-switch
add_namespace "$switch"
ip -n "$switch" link add lan type bridge
ip -n "$switch" address add 10.77.0.254/24 dev lan
ip -n "$switch" link set lan up
for host in "${hosts[@]}"; do
    address=10.77.0.$((host + 1))
    add_namespace "$prefix-$address"
    ip -n "$switch" link add "port$host" type veth peer name lan netns "$prefix-$address"
    ip -n "$switch" link set "port$host" master lan up
    ip -n "$prefix-$address" address add "$address/24" dev lan
    ip -n "$prefix-$address" link set lan up
    echo "$address slots=1" >>"$work/hosts"
done

# It stands in for ssh. With a name and a temporary folder of its own, each namespace is another machine to MPI.
cat >"$work/enter" <<SCRIPT
#!/bin/sh
host=\$1
shift
mkdir -p "$work/\$host"
exec ip netns exec "$prefix-\$host" unshare --uts sh -c "hostname node\${host##*.}; export TMPDIR=$work/\$host; \$*"
SCRIPT
chmod +x "$work/enter"

WARPBLAS_THREADS=1 WARPBLAS_DEVICE=cpu ip netns exec "$switch" mpirun --allow-run-as-root --bind-to none --timeout 300 \
    --hostfile "$work/hosts" --mca plm_rsh_agent "$work/enter" --mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lan --mca oob_tcp_if_include lan --mca mpi_yield_when_idle 1 \
    -x WARPBLAS_THREADS -x WARPBLAS_DEVICE -n ${#hosts[@]} "$bench" check "${2:-2048}" "${3:-64}"

total=0
for name in "${made[@]:1}"; do
    bytes=$(ip netns exec "$name" cat /sys/class/net/lan/statistics/rx_bytes)
    echo "${name#"$prefix-"} has received $bytes bytes on the wire"
    total=$((total + bytes))
done
echo "all interfaces together have received $total bytes"
