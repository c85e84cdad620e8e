---
- name: Look whether a reboot is due
  ansible.builtin.stat:
    path: "{{ etcd_warden_reboot_sentinel }}"
  register: etcd_warden_sentinel

- name: Reboot when the cluster can spare this host
  when: etcd_warden_sentinel.stat.exists
  environment:
    ETCD_WARDEN_TIMEOUT: "{{ etcd_warden_timeout }}"
  block:
    - name: Drain the host
      ansible.builtin.command: etcd-warden drain --output json
      register: etcd_warden_drain
      changed_when: etcd_warden_drain.rc == 0 and (etcd_warden_drain.stdout | from_json).changed

    - name: Reboot
      ansible.builtin.reboot:
        reboot_command: "{{ etcd_warden_reboot_command | default(omit) }}"
        boot_time_command: "{{ etcd_warden_boot_time_command | default(omit) }}"
  # A drain that fails may hold the disruption slot all the same.
  always:
    - name: Wait for the member, and end the drain
      ansible.builtin.command: etcd-warden undrain --output json
      register: etcd_warden_undrain
      changed_when: etcd_warden_undrain.rc == 0 and (etcd_warden_undrain.stdout | from_json).changed
