---
- name: Run a job on a healthy GPU host
  hosts: >-
    {{ _pattern if query('ansible.builtin.inventory_hostnames', _pattern)
       else undef('No host matches ' ~ _pattern ~ '. Check the inventory, or set gpufleet_hosts.') }}
  gather_facts: false
  strategy: linear  # noqa: run-once[play]
  vars:
    # A misspelt inventory is empty too, and must not stand for this machine.
    _no_inventory: "{{ not groups.all and not ansible_inventory_sources | reject('eq', '/etc/ansible/hosts') | list }}"
    _pattern: "{{ gpufleet_hosts | default('localhost' if _no_inventory else 'gpu_nodes') }}"
  roles:
    - gpufleet.core.job_run
