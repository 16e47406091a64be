#!/usr/bin/env bash
# isolate.sh COMMAND...: runs it in namespaces and cgroups of its own, with no route out. A kubelet changes the sysctls,
# mounts and cgroups that it sees. $NODE_ADDRESS is the bridge's. COMMAND gets a folder in $MARLINE_NODE_STATE.
set -euo pipefail

# The option that mounts each cgroup v1 hierarchy, and this process's place in it.
hierarchies() {
  awk -F: '$2 != "" { print $2, $3 }' /proc/self/cgroup
}

outside() {
  groups=()
  MARLINE_NODE_STATE=$(mktemp --directory --tmpdir marline-node-XXXXXX)
  export MARLINE_NODE_STATE
  trap clean_up EXIT
  # Below the caller's own, so that its limits still hold.
  while read -r option place; do
    group=/sys/fs/cgroup/${option#name=}$place/marline-node-$$
    mkdir "$group"
    groups+=("$group")
    for setting in cpuset.cpus cpuset.mems; do
      [[ ! -e $group/$setting ]] || cat "$group/../$setting" >"$group/$setting"
    done
  done < <(hierarchies)
  (
    for group in "${groups[@]}"; do echo 0 >"$group/cgroup.procs"; done
    exec setpriv --pdeathsig KILL unshare --cgroup --ipc --mount --net --pid --uts --kill-child --mount-proc \
      bash -c "set -euo pipefail; $(declare -f hierarchies inside); inside \"\$@\"" inside "$@"
  )
}

clean_up() {
  # A cgroup can be removed only once its last process is gone.
  for group in "${groups[@]}"; do
    for _ in {1..50}; do
      find "$group" -depth -type d -delete 2>/dev/null && break
      sleep 0.2
    done
  done
  rm -rf "$MARLINE_NODE_STATE"
}

# As process 1, this shell also reaps what containerd leaves behind.
inside() {
  mount -t sysfs sysfs /sys
  for folder in /run /var/lib /var/log /sys/fs/cgroup /dev/shm; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
  while read -r option _; do
    mount --mkdir -t cgroup -o "$option" cgroup "/sys/fs/cgroup/${option#name=}"
  done < <(hierarchies)
  # These belong to no namespace. The kubelet finds them as it wants them, and so leaves the machine's alone.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp --tmpdir=/run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  ip link set lo up
  # Without an address of its own, a bridge takes the lowest of its ports', which changes as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 up type bridge
  ip address add "$NODE_ADDRESS/24" dev cni0
  ip route add default dev cni0
  "$@" || exit
}

outside "$@"
