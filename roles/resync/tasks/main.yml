---
- name: Resync, and report whatever comes of it
  block:
    - name: Reap and evict  # noqa: var-naming[no-role-prefix]
      gpufleet.core.resync:
        grace: "{{ gpufleet_grace | default(omit) }}"
        unused_for: "{{ gpufleet_unused_for | default(omit) }}"
        disk_high: "{{ gpufleet_disk_high | default(omit) }}"
        disk_low: "{{ gpufleet_disk_low | default(omit) }}"
        required_images: "{{ gpufleet_required_images | default(omit) }}"
        required_resources: "{{ gpufleet_required_resources | default(omit) }}"
        helper_images: "{{ gpufleet_helper_images | default(omit) }}"
        download_timeout: "{{ gpufleet_download_timeout | default(omit) }}"
        auth: "{{ gpufleet_auth | default(omit) }}"
        mirrors: "{{ gpufleet_mirrors | default(omit) }}"
        pull_stall_timeout: "{{ gpufleet_pull_stall_timeout | default(omit) }}"
        forget_engine: "{{ gpufleet_forget_engine | default(omit) }}"
        tenant: "{{ gpufleet_tenant | default(omit) }}"
        state_dir: "{{ gpufleet_state_dir | default(omit) }}"
        lease_dir: "{{ gpufleet_lease_dir | default(omit) }}"
        docker_host: "{{ gpufleet_docker_host | default(omit) }}"
        engine_timeout: "{{ gpufleet_engine_timeout | default(omit) }}"
      register: gpufleet_resync

    - name: Report
      ansible.builtin.debug:
        msg: "{{ gpufleet_resync.msg }}"

  always:
    - name: Publish the counts
      ansible.builtin.set_stats:
        data:
          gpufleet_resync: "{{ {inventory_hostname: _resync_counts} }}"
      vars:
        _resync_counts:
          reaped: "{{ gpufleet_resync.reaped | length }}"
          kept: "{{ gpufleet_resync.kept | length }}"
          failed: "{{ gpufleet_resync.failures | length }}"
          freed_bytes: "{{ gpufleet_resync.freed_bytes }}"
      when: gpufleet_resync.reaped is defined
