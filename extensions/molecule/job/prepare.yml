---
- name: Publish the images and the download
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Set the stage
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/stage.py"]
      changed_when: true
