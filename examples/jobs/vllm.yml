# yaml-language-server: $schema=../../schemas/job.schema.json
#
# Serves Qwen3-8B with an OpenAI-compatible API on port 8000, until the job is stopped. It has not run on a GPU.
# The port is open on every interface. To ask clients for a key, pass VLLM_API_KEY in the task's secret_env.
---
name: vllm
gpu_count: 1
gpu_memory: 22GiB
volumes: [compiled]

steps:
  - id: serve
    image: docker.io/vllm/vllm-openai:v0.10.2
    command: --model /models/qwen3-8b --served-model-name qwen3-8b --max-model-len 8192 --port 8000
    resources:
      - type: hf
        repo: Qwen/Qwen3-8B
        target: /models/qwen3-8b
    env:
      HF_HUB_OFFLINE: "1"
    volumes: ["compiled:/root/.cache/vllm"]  # so that a restart need not compile again
    shm_size: 8GiB
    ports: ["8000:8000"]
    health:
      path: /health
      interval: 5s
      continuous: 30s
      failures: 4
    startup_timeout: 20m
    stop_timeout: 30s
    retries: 5
