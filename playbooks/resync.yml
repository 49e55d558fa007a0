---
- name: Remove our leftovers from GPU hosts
  hosts: >-
    {{ _pattern if query('ansible.builtin.inventory_hostnames', _pattern)
       else undef('No host matches ' ~ _pattern ~ '. Check the inventory, or set gpufleet_hosts.') }}
  gather_facts: false
  vars:
    _pattern: "{{ gpufleet_hosts | default('gpu_nodes') }}"
  roles:
    - gpufleet.core.resync
