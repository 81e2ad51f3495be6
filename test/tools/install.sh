#!/usr/bin/env bash
# Prints the directory that holds a pinned tool, and installs it first if need be.
#
#   install.sh kubernetes | etcdutl | golangci-lint | guest | helm | moto | openstack | promtool
set -euo pipefail

kube_version=${KUBE_VERSION:-1.34.3}
conda_etcd_version=3.4.16
release_etcd_version=3.5.21
lint_version=2.15.0
helm_version=4.2.0
moto_version=5.1.22
prometheus_version=3.5.0
# Mirrors of the official downloads can be named here.
kube_releases=${KUBE_RELEASES:-https://dl.k8s.io/release}
github=${GITHUB_RELEASES:-https://github.com}
cache=${HOLDFAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/holdfast}

fail() {
	echo "install.sh: $*" >&2
	exit 1
}

from_conda() {
	local conda
	for conda in micromamba mamba conda; do
		if command -v "$conda" >/dev/null; then
			"$conda" create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@" && return
			rm -rf "$dir"
		fi
	done
	return 1
}

# download URL SUMS_URL fetches a file into $dir/bin, and checks it against the
# line for its name in a list of SHA-256 sums, or against a lone sum.
download() {
	local name=${1##*/} want
	mkdir -p "$dir/bin"
	curl --fail --silent --show-error --location --output "$dir/bin/$name" "$1"
	want=$(curl --fail --silent --show-error --location "$2" | awk -v name="$name" 'NF == 1 || $2 == name { print $1 }')
	[ "$(sha256sum <"$dir/bin/$name" | cut -d' ' -f1)" = "$want" ] || fail "$1 does not match its checksum in $2"
}

# unpack RELEASE_URL ARCHIVE SUMS PROGRAM takes one program out of a release's archive.
unpack() {
	download "$1/$2.tar.gz" "$1/$3"
	tar --extract --gzip --file "$dir/bin/$2.tar.gz" --directory "$dir/bin" --strip-components=1 --no-same-owner "$2/$4"
	rm "$dir/bin/$2.tar.gz"
}

install_kubernetes() {
	from_conda "kubernetes-server=$kube_version" "kubernetes-client=$kube_version" "etcd=$conda_etcd_version" && return
	local program url
	for program in kube-apiserver kube-controller-manager kubectl; do
		url=$kube_releases/v$kube_version/bin/linux/$(go env GOHOSTARCH)/$program
		download "$url" "$url.sha256"
		chmod +x "$dir/bin/$program"
	done
	unpack "$github/etcd-io/etcd/releases/download/v$release_etcd_version" "etcd-v$release_etcd_version-linux-$(go env GOHOSTARCH)" SHA256SUMS etcd
}

install_golangci-lint() {
	from_conda "golangci-lint=$lint_version" ||
		GOFLAGS='' GOBIN=$dir/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version"
}

# go install refuses a module that has replace directives, so this one is built as a dependency.
install_etcdutl() (
	mkdir -p "$dir" && cd "$dir"
	export GOFLAGS=-trimpath CGO_ENABLED=0
	go mod init etcdutl && go get "go.etcd.io/etcd/etcdutl/v3@v$release_etcd_version" && go build -o bin/etcdutl go.etcd.io/etcd/etcdutl/v3
)

install_helm() {
	from_conda "kubernetes-helm=$helm_version" || fail "helm needs micromamba, mamba or conda"
}

install_moto() {
	from_conda "moto=$moto_version" flask flask-cors && return
	python3 -m venv "$dir" || fail "moto needs micromamba, mamba or conda, or python3 with venv"
	"$dir/bin/pip" install --quiet "moto[ec2]==$moto_version" flask flask-cors
}

# Debian's packages are only unpacked. That takes no root and starts no service.
apt_start() {
	command -v apt-get >/dev/null || fail "$1 needs apt-get and the packages of Debian 12"
	mkdir -p "$dir"/apt/{lists,archives}/partial "$dir/bin"
	apt=(apt-get --quiet=2 -o "Dir::State::Lists=$dir/apt/lists" -o "Dir::Cache=$dir/apt" -o Debug::NoLocking=true)
	# Container images hook a cleaning of the machine's own cache to an update.
	printf '#clear APT::Update::Post-Invoke;\n' >"$dir/apt/conf"
	"${apt[@]}" --config-file "$dir/apt/conf" update
}

# apt_fetch PACKAGE... downloads packages, and whatever they need that this machine lacks.
apt_fetch() { "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@"; }

apt_fetch_alone() (cd "$dir/apt/archives" && "${apt[@]}" download "$@")

# apt_unpack DIRECTORY unpacks what has been downloaded.
apt_unpack() {
	local deb
	for deb in "$dir"/apt/archives/*.deb; do
		dpkg-deb --extract "$deb" "$1"
		dpkg-deb --show "$deb" >>"$dir/versions"
		rm "$deb"
	done
}

# QEMU, and a kernel and root disk for it. kubelet, containerd and runc are left only on that disk.
install_guest() {
	[ "$(uname -m)" = x86_64 ] || fail "the guest needs an x86-64 machine"
	local disk=$dir/disk program
	dir=$dir/node from_conda --no-deps "kubernetes-node=$kube_version" || fail "kubelet needs micromamba, mamba or conda"
	apt_start guest
	apt_fetch qemu-system-x86 qemu-system-common qemu-system-data seabios busybox-static e2fsprogs
	apt_unpack "$dir/root"
	wrap qemu "env QEMU_MODULE_DIR=\"\$root/usr/lib/\$arch/qemu\" \"\$root/usr/bin/qemu-system-x86_64\" -L \"\$root/usr/share/qemu\" -L \"\$root/usr/share/seabios\""
	wrap mke2fs "\"\$root/sbin/mke2fs\""
	wrap e2fsck "\"\$root/sbin/e2fsck\""
	wrap debugfs "\"\$root/sbin/debugfs\""
	cp "$dir/root/bin/busybox" "$dir/bin/"

	# With no package counted as installed, the guest gets every library of its own.
	apt_fetch -o Dir::State::status=/dev/null busybox-static containerd runc e2fsprogs mount util-linux
	apt_fetch_alone "$(apt-cache "${apt[@]:1}" --quiet=0 depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')"
	apt_unpack "$disk"
	mv "$disk"/boot/vmlinuz-* "$dir/bin/vmlinuz"
	mv "$dir/node/bin/kubelet" "$disk/usr/bin/"
	mkdir -p "$disk"/{dev,proc,sys,run,tmp,var/log}
	for program in $("$dir/bin/busybox" --list-full); do
		[ -e "$disk/$program" ] || [ -L "$disk/$program" ] || ln -s /bin/busybox "$disk/$program"
	done
	"$dir/bin/busybox" depmod -b "$disk" "$(basename "$disk"/lib/modules/*)"
	# The second disk is an archive of the files of one run. A kernel panic would push an error off the console.
	cat >"$disk/start" <<-EOF
		#!/bin/sh
		mount -t proc proc /proc && mount -t devtmpfs dev /dev && tar -xf /dev/nvme0n2 -C / && sh /start.sh
		poweroff -f
	EOF
	chmod +x "$disk/start"
	"$dir/bin/mke2fs" -q -t ext4 -d "$disk" "$dir/bin/root.img" 4G
	rm -r "$disk" "$dir/apt" "$dir/node"
}

install_openstack() {
	apt_start openstack
	apt_fetch python3-{keystone,placement,nova,cinder,pymysql} mariadb-server-core
	# Only their configuration files are of use, so their dependencies are not.
	apt_fetch_alone nova-common cinder-common
	apt_unpack "$dir/root"
	rm -r "$dir/apt"
	wrap mariadbd "\"\$root/usr/sbin/mariadbd\" --no-defaults --basedir=\"\$root/usr\""
	wrap python3 /usr/bin/python3
	"$dir/bin/python3" -c 'import nova.version as v; assert v.version_string().startswith("26.")' ||
		fail "openstack needs the Zed packages of Debian 12, and its /usr/bin/python3"
}

# wrap NAME COMMAND writes a program that runs a command with the libraries in $dir/root.
wrap() {
	cat >"$dir/bin/$1" <<-EOF
		#!/bin/sh
		root=\${0%/*}/../root arch=$(uname -m)-linux-gnu
		export LD_LIBRARY_PATH="\$root/usr/lib/\$arch:\$root/lib/\$arch" PYTHONPATH="\$root/usr/lib/python3/dist-packages"
		exec $2 "\$@"
	EOF
	chmod +x "$dir/bin/$1"
}

# conda-forge has no promtool, and Debian's package needs no root to unpack.
install_promtool() {
	mkdir -p "$dir/bin"
	if command -v apt-get >/dev/null && from_debian; then
		return
	fi
	unpack "$github/prometheus/prometheus/releases/download/v$prometheus_version" "prometheus-$prometheus_version.linux-$(go env GOHOSTARCH)" sha256sums.txt promtool
}

from_debian() {
	apt_start promtool && { apt_fetch_alone promtool || apt_fetch_alone prometheus; } &&
		apt_unpack "$dir/apt" && mv "$dir/apt/usr/bin/promtool" "$dir/bin/" && rm -r "$dir/apt"
}

case ${1:-} in
kubernetes)
	if [ -n "${KUBE_BIN:-}" ]; then
		for program in etcd kube-apiserver kube-controller-manager kubectl; do
			[ -x "$KUBE_BIN/$program" ] || fail "KUBE_BIN is $KUBE_BIN, which has no $program"
		done
		realpath "$KUBE_BIN"
		exit
	fi
	dir=$cache/kubernetes-$kube_version
	;;
etcdutl) dir=$cache/etcdutl-$release_etcd_version ;;
golangci-lint) dir=$cache/golangci-lint-$lint_version ;;
guest) dir=$cache/guests-$kube_version ;;
helm) dir=$cache/helm-$helm_version ;;
moto) dir=$cache/moto-$moto_version ;;
openstack) dir=$cache/openstack ;;
promtool) dir=$cache/promtool ;;
*) fail "usage: install.sh kubernetes | etcdutl | golangci-lint | guest | helm | moto | openstack | promtool" ;;
esac

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
if [ ! -e "$dir/complete" ]; then
	echo "Installing $1 into $dir" >&2
	rm -rf "$dir"
	"install_$1" >&2
	touch "$dir/complete"
fi
echo "$dir/bin"
