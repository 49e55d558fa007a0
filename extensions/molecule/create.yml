---
- name: Bring the lab up
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the lab's command
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up]
      changed_when: true
