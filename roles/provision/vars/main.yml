---
_provision_answers: "{{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '_provision_answer'))) }}"
