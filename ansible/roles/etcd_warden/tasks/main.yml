---
- name: Install the warden
  ansible.builtin.import_tasks: install.yml

- name: Bring the cluster to its spec
  ansible.builtin.import_tasks: converge.yml
