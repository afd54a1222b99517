#!/bin/bash
# PID 1 of a test host, in new namespaces: boot.sh NAME FOLDER IMAGE [MODE SOURCE TARGET]...
#
# Stdin is a pipe from the harness. Its first line says that the network is ready. When it closes,
# however the harness ended, this script exits and the kernel removes the whole host.
set -eu
name=$1 own=$2 image=$3 root=$2/root
shift 3

echo "$name" >/proc/sys/kernel/hostname
# "volatile" spares the daemons' many fsync calls.
mount -t overlay overlay -o "volatile,lowerdir=$image,upperdir=$own/upper,workdir=$own/work" "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/dev/shm"
while (($#)); do
  mkdir -p "$root$3"
  mount --bind -o "$1" "$2" "$root$3"
  shift 3
done
cd "$root"
mkdir -p .old run/condor run/lock/condor "scratch/$name"
pivot_root . .old
hash -r
umount -l /.old
chown condor: "/scratch/$name" /var/log/condor /run/condor /run/lock/condor

echo booted
exec >&2
read -r
env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin condor_master -f </dev/null &
while read -r; do :; done
