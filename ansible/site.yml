---
- name: Install the wardens, and bring the cluster to its spec
  hosts: etcd
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles: [etcd_warden]

- name: Reboot the hosts that need it, one at a time
  hosts: etcd
  become: true
  gather_facts: false
  any_errors_fatal: true
  serial: 1
  tags: [reboot]
  tasks:
    - name: Reboot if that is due
      ansible.builtin.import_role:
        name: etcd_warden
        tasks_from: reboot
