---
- name: Run a diamond-shaped job, then clean up
  hosts: gpu_nodes
  gather_facts: false
  vars_files:
    - "{{ lookup('ansible.builtin.env', 'GPUFLEET_LAB_DIR') }}/job.json"
  vars:
    gpufleet_job:
      name: diamond
      volumes: [scratch, "scratch:/scratch"]
      outputs: [report.txt, /scratch/upper]
      steps:
        - id: service
          image: registry:5000/web:1
          ports: ["8080"]
          health:
            path: /
          stops_with: [left, right]
        - id: top
          image: registry:5000/web:1
          resources:
            - type: http
              url: "{{ words_url }}"
              target: /corpus
          script: cp /corpus/words.txt /scratch; echo words=$(wc -l </corpus/words.txt)
          results:
            words: words=(\d+)
        # Each of the next two waits for the other, so they end only if they run side by side.
        - id: left
          image: registry:5000/web:1
          needs: [top]
          needs_ready: [service]
          gpu_count: 1
          script: |
            touch left; until [ -e right ]; do sleep 0.1; done
            tr a-z A-Z </scratch/words.txt >/scratch/upper
            wget -qO left service:8080
        - id: right
          image: registry:5000/web:1
          needs: [top]
          gpu_count: 1
          sidecars:
            - id: helper
              image: registry:5000/web:1
          script: |
            touch right; until [ -e left ]; do sleep 0.1; done
            until wget -qO right right-helper:8080; do sleep 0.1; done
        - id: bottom
          image: registry:5000/web:1
          needs: [left, right]
          script: echo %%steps.top.results.words%% words, $(cat left right) >>report.txt
  roles:
    - gpufleet.core.job_run
    - gpufleet.core.resync
