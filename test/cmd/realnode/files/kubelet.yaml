# Every timer is the default. The rest does without systemd, iptables and a server.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
enableServer: false
healthzPort: 0
makeIPTablesUtilChains: false
# Under emulation, a pod with a small CPU limit would never start.
cpuCFSQuota: false
