---
# It refuses for as long as another host is slow to answer, since that one may have a cluster.
- name: Found the cluster
  ansible.builtin.command: etcd-warden init --output json
  when: etcd_warden_found | bool
  run_once: true  # noqa: run-once[task]
  register: etcd_warden_init
  until: etcd_warden_init is success
  retries: 5
  delay: 2
  changed_when: etcd_warden_init.rc == 0 and (etcd_warden_init.stdout | from_json).changed

# A warden takes an edit of its file by itself, but not one that removes a field or meets a command's change.
- name: Apply the spec
  ansible.builtin.command:
    argv: [etcd-warden, apply, --file=/etc/etcd-warden/cluster.yaml, --allow-pending, --output=json]
  run_once: true  # noqa: run-once[task]
  # The changes show the values of the spec's variables.
  no_log: true
  register: etcd_warden_apply
  failed_when: false
  changed_when: etcd_warden_apply.rc == 0 and (etcd_warden_apply.stdout | from_json).changed

- name: Say why the spec is refused
  ansible.builtin.fail:
    msg: "{{ etcd_warden_apply.stderr }}"
  when: etcd_warden_apply.rc != 0
  run_once: true  # noqa: run-once[task]

- name: Wait for the cluster
  ansible.builtin.command:
    argv: [etcd-warden, apply, --file=/etc/etcd-warden/cluster.yaml, --allow-pending, --wait]
  environment:
    ETCD_WARDEN_TIMEOUT: "{{ etcd_warden_timeout }}"
  run_once: true  # noqa: run-once[task]
  changed_when: false
