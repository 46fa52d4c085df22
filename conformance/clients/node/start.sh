#!/usr/bin/env bash
# start.sh FOLDER RESOLVER PAUSE-IMAGE PAUSE-ARCHIVE
#
# Starts Kubernetes on one node, under isolate.sh. FOLDER holds ca.pem, node.pem, node.key and kubeconfig. It prints
# `linked?` and waits for a line, by when the link `uplink` must exist. Then it prints `ready`, and waits for good.
set -euo pipefail
if [ "$PPID" != 1 ] || [ -z "${TOLLKEEP_ISOLATED:-}" ]; then
  echo "$0: the kubelet would change this machine. Start this under isolate.sh." >&2
  exit 2
fi
folder=$1 resolver=$2 pause_image=$3 pause_archive=$4
ca=$folder/ca.pem certificate=$folder/node.pem key=$folder/node.key
address=10.244.0.1 pods=10.244.0.0/24 services=10.96.0.0/24
export KUBECONFIG=$folder/kubeconfig PATH=$NODE_ROOT/usr/bin:$NODE_ROOT/usr/sbin:$PATH

main() {
  echo 'linked?'
  read -r
  set_up_network
  configure

  start etcd --data-dir /run/etcd
  start containerd --config "$folder/containerd.toml"
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --service-cluster-ip-range "$services" --authorization-mode RBAC --client-ca-file "$ca" \
    --tls-cert-file "$certificate" --tls-private-key-file "$key" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$certificate" --kubelet-client-key "$key" \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$certificate" \
    --service-account-signing-key-file "$key" --allow-privileged
  await ctr --namespace k8s.io images import "$pause_archive"
  await kubectl get --raw /readyz

  local control=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  start kube-controller-manager "${control[@]}" --root-ca-file "$ca" --service-account-private-key-file "$key" \
    --flex-volume-plugin-dir /var/lib/volume-plugins
  start kube-scheduler "${control[@]}"
  start kubelet --kubeconfig "$KUBECONFIG" --config "$folder/kubelet.yaml" --node-ip "$address"
  await kubectl get node node
  # With these zeros it leaves the conntrack sysctls alone.
  start kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --cluster-cidr "$pods" --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0

  await takes_pods
  await curl --fail --noproxy '*' --max-time 1 --cacert "$ca" https://10.96.0.1/readyz
  echo ready
  exec sleep infinity
}

set_up_network() {
  ip address add 11.0.1.2/30 dev uplink
  ip link set uplink up
  ip route add default via 11.0.1.1
  # A bridge with no address of its own takes a port's, which changes as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 up type bridge
  ip address add "$address/24" dev cni0
  ip route add "$services" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  rm -rf /etc/resolv.conf /etc/cni /opt/cni
  echo "nameserver $resolver" >/etc/resolv.conf

  mkdir -p /opt/cni/bin /etc/cni/net.d
  cp "$NODE_ROOT"/usr/lib/cni/{bridge,host-local,loopback,ptp} /opt/cni/bin
  cat >/etc/cni/net.d/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pods", "gateway": "$address"}]]}}]}
END
}

configure() {
  cat >"$folder/containerd.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
disable_apparmor = true
# Lowering a score takes CAP_SYS_RESOURCE, which a test machine may lack.
restrict_oom_score_adj = true
END
  cat >"$folder/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$ca"}}
tlsCertFile: "$certificate"
tlsPrivateKeyFile: "$key"
clusterDNS: ["$resolver"]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
volumePluginDir: /var/lib/volume-plugins
# A test that kills a container need not wait out the usual back-off.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
# An image that was collected could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
}

takes_pods() {
  kubectl get serviceaccount/default configmap/kube-root-ca.crt &&
    [ "$(kubectl get node node -o 'jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}')" = True ]
}

start() {
  setsid --fork "$@" </dev/null >"/var/log/$1.log" 2>&1
}

await() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      tail --lines 15 /var/log/*.log >&2
      echo "$0: gave up on: $*" >&2
      exit 1
    fi
    sleep 0.5
  done
}

main
