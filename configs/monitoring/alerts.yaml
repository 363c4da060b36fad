groups:
  - name: shardpress
    rules:
      - alert: ShardpressDown
        expr: up{job="shardpress"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The service at {{ $labels.instance }} does not answer. Its jobs wait until it is started again.
      - alert: ShardpressKeepsRestarting
        expr: changes(shardpress_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The service has restarted {{ $value }} times in 30 minutes. Look at its log and its memory.
      - alert: ShardpressHasNoWorker
        expr: shardpress_workers_usable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker can take work, so all jobs wait.
      - alert: ShardpressWorkerUnusable
        expr: shardpress_worker_usable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.worker }} is silent, has a poisoned GPU or has another build. The dashboard says which.
      - alert: ShardpressJobFailed
        expr: time() - shardpress_last_failure_time_seconds < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: A job has failed. `shardpress jobs --status failed --since 1h` says why.
      - alert: ShardpressJobStalled
        expr: shardpress_job_stalled_seconds > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} has made no progress for 30 minutes. Its storage may not answer.
      - alert: ShardpressQueueIsOld
        expr: shardpress_longest_queued_seconds > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job that was submitted over six hours ago is still queued.
      - alert: ShardpressManyRetries
        expr: increase(shardpress_retries_total[15m]) > 20
        labels: {severity: warning}
        annotations:
          summary: Work is often tried again. The dashboard lists the causes.
      - alert: ShardpressGpuMemoryFull
        expr: shardpress_gpu_memory_used_bytes / shardpress_gpu_memory_size_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The GPU of worker {{ $labels.worker }} is nearly full, so batches shrink. Another process may hold it.
