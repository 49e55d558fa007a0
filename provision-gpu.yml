---
- name: Put a workload on a healthy GPU host
  ansible.builtin.import_playbook: playbooks/provision_gpu.yml
