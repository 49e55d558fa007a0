# yaml-language-server: $schema=../../schemas/job.schema.json
#
# Fine-tunes Qwen2.5-0.5B on the Dolly instructions, and brings back the model. It has not run on a GPU.
# A stop or a timeout makes train.py write a checkpoint, and the next attempt goes on from it.
---
name: fine-tune
files: [train.py]
env:
  PYTHONUSERBASE: /job/packages  # where one step installs and the next imports

steps:
  - id: install
    image: &image docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
    command: pip install --user --no-cache-dir transformers==4.56.2
    timeout: 10m
    retries: 2

  - id: train
    needs: [install]
    image: *image
    gpu_count: 1
    gpu_memory: 22GiB
    command: python train.py --model /base --data /data/databricks-dolly-15k.jsonl --steps 2000
    resources:
      - type: hf
        repo: Qwen/Qwen2.5-0.5B
        target: /base
      - type: hf
        repo: datasets/databricks/databricks-dolly-15k
        files: [databricks-dolly-15k.jsonl]
        target: /data
    timeout: 4h
    stop_timeout: 5m
    retries: 3
    results:
      loss: 'held-out loss ([0-9.]+)'
      resumed: {regex: 'resuming after step (\d+)', keep: all}

  - id: report
    needs: [train]
    image: *image
    env:
      LOSS: "%%steps.train.results.loss%%"
    script: |
      printf '{"job": "%s", "held_out_loss": %s}\n' "$GPUFLEET_JOB_ID" "$LOSS" > metrics.json

outputs: [model, metrics.json]
