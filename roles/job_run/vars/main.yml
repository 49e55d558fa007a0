---
_job_run_answers: "{{ dict(ansible_play_batch | zip(ansible_play_batch | map('extract', hostvars, '_job_run_answer'))) }}"
