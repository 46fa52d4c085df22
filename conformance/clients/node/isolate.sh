#!/usr/bin/env bash
# isolate.sh FOLDER COMMAND...
#
# Runs COMMAND as if on a machine of its own: new namespaces and cgroups, no route out, and /etc, /opt, /run and most of
# /var kept in FOLDER. When COMMAND ends, or on SIGTERM, everything that it started ends too. Needs root and cgroup v1.
set -euo pipefail
folder=$1

# The kubelet sets these, and no namespace keeps them apart from the machine's. Inside, they are plain files.
shared_sysctls=(kernel/{panic,panic_on_oops,keys/root_maxbytes,keys/root_maxkeys} vm/{overcommit_memory,panic_on_oom})

supervise() {
  if [ ! -d /sys/fs/cgroup/memory ]; then
    echo "$0: this needs cgroup v1" >&2
    exit 2
  fi
  cgroups=() init='' sysctls_before=$(read_sysctls)
  trap tear_down EXIT
  trap 'exit 143' HUP INT TERM

  # Each is made under the caller's own, whose limits then still apply.
  local controllers path parent
  while IFS=: read -r _ controllers path; do
    [ -n "$controllers" ] || continue
    parent=/sys/fs/cgroup/${controllers#name=}${path%/}
    cgroups+=("$(mktemp --directory "$parent/tollkeep.XXXXXX")")
    if [ "$controllers" = cpuset ]; then
      cat "$parent/cpuset.cpus" >"${cgroups[-1]}/cpuset.cpus"
      cat "$parent/cpuset.mems" >"${cgroups[-1]}/cpuset.mems"
    fi
  done </proc/self/cgroup

  (
    for cgroup in "${cgroups[@]}"; do echo 0 >"$cgroup/cgroup.procs"; done
    exec setpriv --pdeathsig KILL unshare --cgroup --ipc --mount --net --pid --uts --kill-child --mount-proc \
      env --default-signal TOLLKEEP_ISOLATED=1 "$0" "$@"
  ) <&0 &
  init=$!
  local status=0
  wait "$init" || status=$?
  init=''
  exit "$status"
}

read_sysctls() {
  (cd /proc/sys && grep '' "${shared_sysctls[@]}")
}

tear_down() {
  set +e
  trap '' HUP INT TERM
  # A PID namespace ends with its first process.
  [ -z "$init" ] || { kill -KILL "$init" && wait "$init"; } 2>/dev/null
  local deadline=$((SECONDS + 30))
  for cgroup in "${cgroups[@]}"; do
    until find "$cgroup" -depth -type d -delete 2>/dev/null; do
      if ((SECONDS > deadline)); then
        echo "$0: cannot remove $cgroup" >&2
        break
      fi
      sleep 0.1
    done
  done
  if [ "$(read_sysctls)" != "$sysctls_before" ]; then
    printf '%s: the sysctls of this machine have changed from:\n%s\n' "$0" "$sysctls_before" >&2
    exit 1
  fi
}

confine() {
  local name controllers
  # Only the network namespace's own sysctls can be written.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for name in "${shared_sysctls[@]}"; do
    mkdir -p "$(dirname "$folder/sysctls/$name")"
    cat "/proc/sys/$name" >"$folder/sysctls/$name"
    mount --bind "$folder/sysctls/$name" "/proc/sys/$name"
  done

  # Covering the machine's cgroups is not enough, since runc would still find them in mountinfo.
  umount --recursive /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup

  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /dev/shm
  for name in lib log; do
    mkdir "$folder/$name"
    mount --bind "$folder/$name" "/var/$name"
  done
  for name in etc opt; do
    mkdir -p "$folder/$name"/{upper,work}
    mount -t overlay -o "lowerdir=/$name,upperdir=$folder/$name/upper,workdir=$folder/$name/work" overlay "/$name"
  done
  # Pods need mounts to propagate. None can reach the machine, as unshare has made them all private.
  mount --make-rshared /

  hostname node
  rm -f /etc/hosts
  echo '127.0.0.1 localhost node' >/etc/hosts
  ip link set lo up
}

if [ $$ = 1 ] && [ -n "${TOLLKEEP_ISOLATED:-}" ]; then
  confine
  # This shell stays on as process 1, to reap orphans.
  "${@:2}"
else
  supervise "$@"
fi
