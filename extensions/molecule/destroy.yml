---
- name: Bring the lab down
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the lab's command
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, down]
      changed_when: true
