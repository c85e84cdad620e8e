---
# No restart of a warden costs quorum, so all hosts may do this at once.
- name: Restart the warden
  ansible.builtin.systemd:
    name: etcd-warden
    state: restarted
