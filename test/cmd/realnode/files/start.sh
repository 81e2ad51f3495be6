# Starts the guest. The kernel's command line sets $node, $machine, $driver and $region.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount --make-rshared /
modprobe -a virtio_pci virtio_net overlay
hostname "$node"
mkdir -p /etc/cni/net.d /opt/cni/bin /var/lib/kubelet/plugins_registry /run/bin /dev/disk/by-id
echo "127.0.0.1 localhost $node" >/etc/hosts
touch /etc/resolv.conf /etc/machine-id
echo root:x:0:0::/:/bin/sh >/etc/passwd
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter # so that a black hole swallows both directions
echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' >/etc/cni/net.d/none.conf
chmod +x /cni.sh /umount.sh
cp /cni.sh /opt/cni/bin/loopback
cp /umount.sh /run/bin/umount
uevent sh /link-disks.sh &

plugin() {
	export PATH="/run/bin:$PATH"
	[ -x /ebs-driver ] || exec /inside plugin /run/csi.sock "$machine"
	# It takes its instance's details from the Node, and so waits until there is one.
	export CSI_NODE_NAME="$node" AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_ENDPOINT_URL=http://127.0.0.1:1
	until grep -qs "Successfully registered node" /var/log/kubelet.log; do sleep 2; done
	until /ebs-driver node --endpoint=unix:///run/csi.sock --metadata-sources=kubernetes --kubeconfig=/kubeconfig --v=4; do sleep 1; done
}

containerd --config /containerd.toml >>/var/log/containerd.log 2>&1 &
plugin >>/var/log/plugin.log 2>&1 &
/inside register /run/csi.sock "$driver" >>/var/log/registrar.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
ctr --namespace k8s.io images import /image.tar
while :; do
	[ -e /run/no-kubelet ] || kubelet --config /kubelet.yaml --kubeconfig /kubeconfig --node-ip 10.0.2.15 --provider-id "aws:///${region}a/$machine" -v 2 \
		--node-labels "topology.kubernetes.io/region=$region,topology.kubernetes.io/zone=${region}a,node.kubernetes.io/instance-type=m7i.large" >>/var/log/kubelet.log 2>&1 || :
	sleep 1
done &
nc -ll -p 23 -e /bin/sh &
echo The guest is up
wait
