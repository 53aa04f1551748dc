groups:
  - name: awning
    rules:
      - alert: AwningDown
        expr: up{job="awning"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy does not answer scrapes.

      - alert: AwningErrors
        expr: >
          sum by (instance) (rate(awning_requests_total{status=~"5.."}[5m]))
          / sum by (instance) (rate(awning_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests get a 5xx. The origin is failing, or the proxy is overloaded.

      - alert: AwningBucketDown
        expr: awning_bucket_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >
            The origin of the bucket {{ $labels.bucket }} has refused or failed every request for five minutes,
            or has had none since it failed one. `awning status` gives the cause.

      - alert: AwningSlowReads
        expr: >
          histogram_quantile(0.99,
          sum by (instance, le) (rate(awning_request_duration_seconds_bucket{op="GetObject"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of reads wait more than a second for their first byte.

      - alert: AwningRefusesConnections
        expr: increase(awning_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Clients were turned away. Raise --max-connections, or add a node.

      - alert: AwningPolicyFailed
        expr: sum by (instance) (increase(awning_policy_faults_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A policy failed, and a fallback took over. The log says why.

      - alert: AwningLossesIgnored
        expr: >
          sum by (instance) (rate(awning_importance_samples_total{outcome="ignored"}[5m]))
          / sum by (instance) (rate(awning_importance_samples_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the reported losses are not finite. A model may have diverged.

      - alert: AwningTrainerWaits
        expr: rate(awning_job_wait_seconds[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >
            A job's batches, added up over its workers, wait for the origin over half a second each second.
            If loader.stats shows that the loop waits too, add memory, or choose a sampler that fetches less.

      - alert: AwningSamplesFail
        expr: rate(awning_batch_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Trainers keep asking for samples that are missing, changed or refused.

      - alert: AwningDiskErrors
        expr: sum by (instance) (increase(awning_disk_errors_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drive failed a read, a write or a checksum. The origin serves those reads.

      - alert: AwningWithoutLease
        expr: awning_cluster_leased == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node cannot reach Valkey, so it checks every read with the origin.

      - alert: AwningPeersFail
        expr: rate(awning_peer_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to peers keep failing, and those reads go to the origin.
