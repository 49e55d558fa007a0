---
- name: Provision a workload, then clean up
  hosts: gpu_nodes
  gather_facts: false
  vars:
    gpufleet_workload:
      name: web
      image: registry:5000/web:1
      gpu_count: 1
      ports: ["8080:8080"]
      health:
        path: /
    gpufleet_pull_stall_timeout: 8s
    gpufleet_grace: 0
    gpufleet_unused_for: 0
  roles:
    - gpufleet.core.provision
    - gpufleet.core.resync
