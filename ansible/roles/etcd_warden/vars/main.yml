---
# In the order that the role copies them. The CA's own folder is never among them.
etcd_warden_secret_names: [etcd-server-tls, etcd-peer-tls, etcd-client-tls]
etcd_warden_resource:
  apiVersion: etcd.database.coreos.com/v1beta2
  kind: EtcdCluster
  metadata:
    name: "{{ etcd_warden_cluster_name }}"
  spec: "{{ etcd_warden_spec | combine({'TLS': etcd_warden_tls}) }}"
etcd_warden_tls:
  static:
    member: {peerSecret: etcd-peer-tls, serverSecret: etcd-server-tls}
    operatorSecret: etcd-client-tls
# A role's defaults are not in hostvars, so this repeats that of etcd_warden_address.
etcd_warden_addresses: >-
  {% for host in etcd_warden_hosts | map('extract', hostvars) -%}
  {{ host.etcd_warden_address | default(host.ansible_host) | default(host.inventory_hostname) -}}
  {{ '' if loop.last else ',' -}}
  {% endfor %}
