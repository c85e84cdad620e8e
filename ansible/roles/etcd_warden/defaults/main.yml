---
# The package that scripts/deb builds, on the controller.
etcd_warden_package: ""

etcd_warden_cluster_name: kube-etcd
# The spec of the EtcdCluster, without TLS.
etcd_warden_spec:
  size: 3
# Whether a cluster that does not exist may be founded, empty. Pass it to the first run, and to no other.
etcd_warden_found: false

# The hosts of this cluster, and each one's address.
etcd_warden_hosts: "{{ groups['etcd'] }}"
etcd_warden_address: "{{ ansible_host | default(inventory_hostname) }}"
# Further variables for warden.env, such as ETCD_WARDEN_DATA_DIR.
etcd_warden_env: {}

# The CA and the certificates stay in this folder of the controller, where the program makes them.
etcd_warden_secrets_dir: "{{ inventory_dir }}/secrets/{{ etcd_warden_cluster_name }}"
etcd_warden_program: etcd-warden

# How long to wait for a change, and for a host's turn to reboot.
etcd_warden_timeout: 30m
# A host reboots if this file exists. /etc/passwd reboots every host.
etcd_warden_reboot_sentinel: /run/reboot-required
