# shellcheck shell=bash
# A host is a set of net, mount, pid, uts, ipc and cgroup namespaces with one init process.

# Prints "CONTROLLERS DIRECTORY" for this cluster's cgroup in each v1 hierarchy.
# It nests under the caller's cgroup, so limits on the caller bind the cluster too.
plan_cgroups() {
  local id controllers path
  while IFS=: read -r id controllers path; do
    [[ $id == 0 ]] || echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}/$NAME"
  done </proc/self/cgroup
}

join_cgroups() { # HOST: move the calling process, and only it
  local controllers parent dir file
  while read -r controllers parent; do
    for dir in "$parent" "$parent/$1"; do
      mkdir -p "$dir"
      [[ $controllers == cpuset ]] || continue
      # A new cpuset is empty and accepts no process until it is filled in.
      for file in cpuset.cpus cpuset.mems; do cat "$dir/../$file" >"$dir/$file"; done
    done
    echo $$ >"$parent/$1/cgroup.procs"
  done <"$RUN/cgroups"
}

remove_cgroups() { # HOST, or "" for the parent
  local _ parent
  while read -r _ parent; do
    [[ ! -d $parent/$1 ]] || find "$parent/$1" -depth -type d -exec rmdir {} + || return
  done <"$RUN/cgroups"
}

netns_exists() { [[ -e /run/netns/$NAME-$1 ]]; }
in_net() { nsenter "--net=/run/netns/$NAME-$1" "${@:2}"; }

# Prints the pid of a host's init process; fails if the host is not running.
# The cgroup check means that a stale, reused pid is never signalled.
init_pid() {
  local pid
  pid=$(cat "$RUN/$1/pid" 2>/dev/null) &&
    grep -qs ":pids:.*/$NAME/$1\(/\|$\)" "/proc/$pid/cgroup" && echo "$pid"
}
hosts() { [[ ! -d $RUN ]] || find "$RUN" -maxdepth 1 \( -name 'node?' -o -name control \) -printf '%f\n' | sort -r; }
running() { init_pid "$1" >/dev/null; }
stopped() { ! running "$1"; }

boot() { # HOST
  mkdir -p "$RUN/$1/log"
  setsid "$SELF" _enter "$1" </dev/null >>"$RUN/$1/log/init.log" 2>&1 &
  disown
  wait_for 20 "$1 to boot" running "$1"
}

# The kernel kills every process of a pid namespace when its init dies, and the
# mounts go with the last of them. So one signal to one pid is a full tear-down.
halt() { # HOST
  local pid
  if pid=$(init_pid "$1"); then kill -KILL "$pid"; fi
  wait_for 60 "$1 to stop" stopped "$1"
  wait_for 30 "the cgroups of $1 to empty" remove_cgroups "$1"
  rm -f "$RUN/$1/pid"
  if netns_exists "$1"; then ip netns delete "$NAME-$1"; fi
}

_enter() { # HOST: first stage of boot, still in the caller's namespaces
  join_cgroups "$1"
  exec nsenter "--net=/run/netns/$NAME-$1" \
    unshare --mount --propagation private --pid --uts --ipc --cgroup --fork "$SELF" _init "$1"
}

_init() { # HOST: second stage, pid 1 of the new namespaces
  local outer_pid _
  read -r outer_pid _ </proc/self/stat # /proc is still the machine's
  echo "$outer_pid" >"$RUN/$1/pid"
  hostname "$1"
  if [[ $1 == control ]]; then init_control; else init_node "${1#node}"; fi
}
