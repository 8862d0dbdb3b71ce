#!/bin/bash
# Node number $1. up.sh starts it as the first process of its own namespaces, so its pods and mounts end with it.
set -euo pipefail
. "$(dirname "$0")/env.sh"
name=node$1 address=10.200.0.$((10 + $1)) logs=$CLUSTER_DIR/logs
mkdir -p "$STATE/$name"/{cni,lib,log,sysctl,"registries/$REGISTRY"}
cd "$STATE/$name"

cat >cni/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipMasq": false,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.$1.0/24"}]]}}]}
END
printf 'server = "http://%s"\n[host."http://%s"]\n' "$REGISTRY" "$REGISTRY" >"registries/$REGISTRY/hosts.toml"
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$REGISTRY/busybox:1"
# Lowering an OOM score needs CAP_SYS_RESOURCE. Without this, sandboxes fail with "can't get final child's PID".
restrict_oom_score_adj = true
cni = { bin_dir = "$TOOLS/lib/cni", conf_dir = "$PWD/cni" }
registry = { config_path = "$PWD/registries" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
clusterDNS: [$CONTROL]
clusterDomain: cluster.local
resolvConf: ""
cgroupDriver: cgroupfs
failSwapOn: false
maxOpenFiles: $(ulimit -Hn)
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet-plugins
# The disk is the machine's, and how full it is must not evict pods or images.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END

hostname "$name"
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
# Mounted from inside a cgroup namespace, each hierarchy shows this node's part alone.
cut -d: -f2 /proc/self/cgroup | grep . | while read -r controllers; do
  mkdir "/sys/fs/cgroup/${controllers#name=}"
  mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
done

# Private copies of the default paths, so that nodes meet neither each other nor the machine's own services.
echo "nameserver $CONTROL" >resolv.conf
mount --bind resolv.conf /etc/resolv.conf
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
# The kubelet would set these for the whole machine. It is shown files that hold what it wants already.
while read -r setting value; do
  echo "$value" >"sysctl/${setting##*/}"
  mount --bind "sysctl/${setting##*/}" "/proc/sys/$setting"
done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
mount --make-rshared /

containerd --config containerd.toml >"$logs/$name-containerd.log" 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
kubelet --config kubelet.yaml --kubeconfig "$STATE/$name.kubeconfig" --node-ip "$address" >"$logs/$name-kubelet.log" 2>&1 &
kube-proxy --kubeconfig "$STATE/proxy.kubeconfig" --bind-address "$address" --cluster-cidr 10.244.0.0/16 \
  --proxy-mode iptables --conntrack-max-per-core 0 --oom-score-adj 0 >"$logs/$name-proxy.log" 2>&1 &
wait
