# Runs for each event of the kernel's, and keeps the links that udev makes on EC2.
[ "$SUBSYSTEM" = block ] || exit 0
for link in /dev/disk/by-id/*; do [ "$(readlink "$link")" != "/dev/$DEVNAME" ] || rm "$link"; done
[ "$ACTION" = remove ] || { read -r serial <"/sys/block/$DEVNAME/device/serial" && ln -s "/dev/$DEVNAME" "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_$serial"; }
