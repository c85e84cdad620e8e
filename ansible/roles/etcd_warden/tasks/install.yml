---
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ etcd_warden_package }}"
    dest: /var/cache/etcd-warden.deb
    mode: "0644"

- name: Install the package
  ansible.builtin.apt:
    deb: /var/cache/etcd-warden.deb

- name: Look for certificates on the host
  ansible.builtin.stat:
    path: /etc/etcd-warden/secrets/etcd-peer-tls
  register: etcd_warden_installed

# A controller that has lost the CA would make another, and the wardens would begin a change of CA.
- name: Make the certificates, add hosts to them, and renew those that are due
  ansible.builtin.command:
    argv:
      - "{{ etcd_warden_program }}"
      - pki
      - "{{ 'issue' if has_certificates | bool or not etcd_warden_found | bool else 'init' }}"
      - --secrets-dir={{ etcd_warden_secrets_dir }}
      - --host={{ etcd_warden_addresses }}
      - --output=json
  environment:
    ETCD_WARDEN_DRY_RUN: "{{ ansible_check_mode }}"
  vars:
    has_certificates: >-
      {{ ansible_play_hosts | map('extract', hostvars, ['etcd_warden_installed', 'stat', 'exists']) is any }}
  delegate_to: localhost
  become: false
  run_once: true  # noqa: run-once[task]
  check_mode: false
  register: etcd_warden_pki
  changed_when: etcd_warden_pki.rc == 0 and (etcd_warden_pki.stdout | from_json).changed

- name: Copy the certificates
  ansible.builtin.copy:
    src: "{{ etcd_warden_secrets_dir }}/{{ item }}"
    dest: /etc/etcd-warden/secrets/
    mode: "0600"
    directory_mode: "0700"
  loop: "{{ etcd_warden_secret_names }}"
  diff: false

- name: Write the warden's settings
  ansible.builtin.template:
    src: warden.env.j2
    dest: /etc/etcd-warden/warden.env
    mode: "0600"
  diff: false
  notify: Restart the warden

- name: Write the spec
  ansible.builtin.copy:
    content: "{{ etcd_warden_resource | to_nice_yaml }}"
    dest: /etc/etcd-warden/cluster.yaml
    mode: "0600"
    validate: etcd-warden validate -f %s
  diff: false

- name: Take the new settings
  ansible.builtin.meta: flush_handlers

- name: Start the warden
  ansible.builtin.systemd:
    name: etcd-warden
    state: started
    enabled: true
