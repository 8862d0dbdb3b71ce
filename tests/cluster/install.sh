#!/bin/bash
# Installs the programs of the test cluster, as root on Debian: Debian's system-wide, conda-forge's under .cache/.
set -euo pipefail
. "$(dirname "$0")/env.sh"

debian=(buildah busybox-static containerd curl debootstrap docker-registry gcc git-lfs iproute2 iptables libc6-dev
  openssl python3-venv runc)
for package in "${debian[@]}"; do
  if [ "$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "${debian[@]}"
    break
  fi
done

if [ ! -e "$TOOLS/.ready" ]; then
  command -v micromamba >/dev/null || fail "micromamba is needed to install Kubernetes from conda-forge. Install it first."
  rm -rf "$TOOLS"
  micromamba create --quiet --yes --prefix "$TOOLS" --channel conda-forge \
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns cni-plugins
  touch "$TOOLS/.ready"
fi
