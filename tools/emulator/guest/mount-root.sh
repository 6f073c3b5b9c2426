#!/bin/busybox sh
# The initramfs's init. Any failure ends it, and the panic that follows stops QEMU.
set -e

busybox mkdir -p /dev /proc /root
busybox mount -t proc proc /proc
busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
    busybox insmod "$module"
done

busybox mount -t ext4 -o noatime,nobarrier,noinit_itable /dev/vda /root
busybox cp -a /overlay/. /root
busybox mkdir -p /root/dev /root/proc
busybox mount -o move /dev /root/dev
busybox mount -o move /proc /root/proc
exec busybox switch_root /root /sbin/init
