---
- name: Publish the images, and freeze the first node's pulls of the large one
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Set the stage
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, demo.stage]
      changed_when: true

- name: Leave something of ours, and something of a stranger's, on each node
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Run a container of ours that exits
      gpufleet.core.tracked_container:
        containers:
          - name: last-weeks-job
            image: registry:5000/tool:1
            restart: "no"
            gpu_count: 1

    - name: Run a stranger's that exits too
      ansible.builtin.command: docker run --name strangers-job registry:5000/strangers:1
      changed_when: true
