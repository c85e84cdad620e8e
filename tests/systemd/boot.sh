# shellcheck shell=bash
# Boots this machine's systemd as the system manager of a throwaway host, whose disk is the working
# directory. Run by scripts/isolate. The standard input is the host's network namespace.
set -euo pipefail
[[ $$ = 1 && -n $ETCD_WARDEN_ISOLATED ]] || exit 2

umask 022
mount --make-rprivate /
mkdir -p root/{usr,etc,var,dev,proc,sys,run,tmp,root,home,opt,srv} real-var
chmod 1777 root/tmp
mount --bind root root
# Without what scripts/isolate has mounted over parts of it.
mount --bind /var real-var
overlay() { # LOWER PLACE
  mkdir -p "changes/$2" "work/$2" "root/$2"
  mount -t overlay -o "lowerdir=$1,upperdir=changes/$2,workdir=work/$2" overlay "root/$2"
}
overlay /usr usr
overlay /etc etc
overlay real-var/lib/dpkg var/lib/dpkg

mount -t proc proc root/proc
# With the stand-ins that scripts/isolate gives a kubelet.
mount --rbind /proc/sys root/proc/sys
mount --rbind /sys root/sys
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cp -a /dev/{null,zero,full,random,urandom,tty} root/dev
mount --mkdir -t devpts -o newinstance,ptmxmode=0666 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx

cd root
for dir in bin sbin lib lib64; do ln -sfn usr/$dir $dir; done
pivot_root . .
umount --lazy .
cd /

if [ ! -e var/log ]; then
  mkdir -p var/log/journal
  install -d -m 1777 var/tmp
  # A bare host: none of this machine's services, mounts or container habits.
  units=usr/lib/systemd/system
  rm -rf etc/systemd/{system,user}/* $units/*.target.wants usr/lib/systemd/{system,user}-generators
  rm -f etc/{fstab,machine-id,hostname,resolv.conf} usr/sbin/policy-rc.d etc/dpkg/dpkg.cfg.d/*
  mkdir $units/sysinit.target.wants
  ln -s ../{dbus.socket,systemd-{journald,journal-flush,tmpfiles-setup}.service} $units/sysinit.target.wants
  systemd-id128 new >etc/machine-id
  echo "$1" >etc/hostname
fi

exec nsenter --net=/proc/self/fd/0 \
  setpriv --bounding-set=-sys_boot,-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read \
  env -i container=etcd-warden-test /usr/lib/systemd/systemd --system --unit=multi-user.target
