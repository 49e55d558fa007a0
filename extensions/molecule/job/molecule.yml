---
scenario:
  name: job
