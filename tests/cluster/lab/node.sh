# shellcheck shell=bash
# A node: containerd, the kubelet and kube-proxy, in a root directory of its own.

# A fresh network namespace on each boot, so no iptables rule survives a "reboot".
wire_node() { # N
  local node=node$1 peer
  ip netns add "$NAME-$node"
  in_net control sh -ec "
    ip link delete $node 2>/dev/null || true
    ip link add $node type veth peer name eth0 address 02:00:0a:4d:00:1$1 netns $NAME-$node
    ip link set $node master lan up
    ip route replace $(pod_cidr "$1") via $(node_ip "$1")"
  # The default route ends in the control namespace, which has none of its own.
  # kube-proxy needs it: a packet must be routable before it can be DNATed.
  in_net "$node" sh -ec "
    ip link set lo up
    ip addr add $(node_ip "$1")/24 dev eth0
    ip link set eth0 up
    ip route add default via $CONTROL_IP
    sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1"
  for peer in "${NODES[@]}"; do
    [[ $peer == "$1" ]] || echo "route add $(pod_cidr "$peer") via $(node_ip "$peer")"
  done | in_net "$node" ip -batch -
}

write_node_root() { # N
  local node=node$1 root=$RUN/node$1/root link file
  mkdir -p "$root"/{usr,proc,sys,dev,run,tmp,opt/bin,var/log,var/lib} \
    "$root"/etc/{alternatives,containerd,cni/net.d,kubernetes}
  for link in bin sbin lib lib64; do ln -sfn "usr/$link" "$root/$link"; done
  ln -sfn /run "$root/var/run"
  for file in os-release protocols services; do cp -L "/etc/$file" "$root/etc/"; done
  echo root:x:0:0::/:/bin/sh >"$root/etc/passwd"
  echo root:x:0: >"$root/etc/group"
  echo "127.0.0.1 localhost" >"$root/etc/hosts"
  echo "nameserver $CONTROL_IP" >"$root/etc/resolv.conf"
  printf '%032d\n' "$1" >"$root/etc/machine-id"

  issue "$node" "/O=system:nodes/CN=system:node:$node" "IP:$(node_ip "$1")"
  cp "$PKI"/{ca.crt,proxy.kubeconfig,"$node".{crt,key,kubeconfig}} "$root/etc/kubernetes/"

  cat >"$root/etc/containerd/config.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
  disable_apparmor = true
  # Pods must not become safer from the OOM killer than the machine's other processes.
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$CNI_BIN"
    conf_dir = "/etc/cni/net.d"
END
  # Leases live in /run so that they go with the pods; pod addresses restart at .2.
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "ranges": [[{"subnet": "$(pod_cidr "$1")"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
  cat >"$root/etc/kubernetes/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
tlsCertFile: /etc/kubernetes/$node.crt
tlsPrivateKeyFile: /etc/kubernetes/$node.key
clusterDNS: [$CONTROL_IP]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins
# The disk is shared and images cannot be pulled again: never evict or collect.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END

  cat >"$root/init" <<END
#!/bin/bash
containerd >>/var/log/containerd.log 2>&1 &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/$node.kubeconfig \\
  --node-ip $(node_ip "$1") >>/var/log/kubelet.log 2>&1 &
# The zeros stop kube-proxy from tuning conntrack and its own OOM score.
kube-proxy --kubeconfig /etc/kubernetes/proxy.kubeconfig --cluster-cidr $PODS_CIDR \\
  --proxy-mode iptables --oom-score-adj 0 --conntrack-max-per-core 0 \\
  --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \\
  >>/var/log/kube-proxy.log 2>&1 &
wait # as pid 1, bash also reaps orphans
END
  chmod +x "$root/init"
}

init_node() { # N
  local root=$RUN/node$1/root file controllers _ setting
  bind_ro() { mount --bind -o ro "$1" "$2"; }
  mount --bind "$root" "$root"
  cd "$root" || exit
  bind_ro /usr usr
  bind_ro /etc/alternatives etc/alternatives # Debian reaches iptables through it
  mount --bind "$RUN/node$1/log" var/log
  mount -t tmpfs -o mode=755 tmpfs run
  for file in kubelet kube-proxy; do
    touch "opt/bin/$file"
    bind_ro "$(realpath "$(type -P "$file")")" "opt/bin/$file"
  done

  mount -t tmpfs -o mode=755 tmpfs dev
  for file in null zero full random urandom tty; do cp -a "/dev/$file" dev/; done
  mkdir dev/pts dev/shm
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  ln -s /proc/self/fd dev/fd
  ln -s null dev/kmsg # the kubelet insists on opening it

  # Inside a cgroup namespace these mounts show only this node's subtree, so the
  # kubelet cannot see, move or limit any other process.
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  while read -r controllers _; do
    mkdir "sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "sys/fs/cgroup/${controllers#name=}"
  done <"$RUN/cgroups"

  # Sysctls are read-only except net.*, which belong to the network namespace.
  # The six machine-wide ones that the kubelet sets are replaced by plain files.
  mount -t proc proc proc
  bind_ro proc/sys proc/sys
  mount --bind proc/sys/net proc/sys/net
  mount -o remount,bind,rw proc/sys/net
  mkdir run/sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=${setting%=*}
    echo "${setting#*=}" >"run/sysctl/${file##*/}"
    mount --bind "run/sysctl/${file##*/}" "proc/sys/$file"
  done

  mkdir -p .old
  pivot_root . .old
  umount --lazy /.old
  mount --make-rshared / # new peer groups: nothing propagates back to the machine
  exec "${CLEAN_ENV[@]}" /init
}

start_node() { # N
  running "node$1" && return
  halt "node$1"
  wire_node "$1"
  write_node_root "$1"
  boot "node$1"
}

node_exec() { # N CMD...
  local pid
  pid=$(init_pid "node$1") || die "node$1 is not running"
  nsenter --target "$pid" --mount --pid --net --uts --ipc --cgroup "${CLEAN_ENV[@]}" "${@:2}"
}

import_images() { # N ARCHIVE...
  local archive
  wait_for 60 "containerd on node$1" node_exec "$1" test -S /run/containerd/containerd.sock
  for archive in "${@:2}"; do
    node_exec "$1" ctr --namespace k8s.io images import - <"$archive" >/dev/null
  done
}
