# Critical alerts mean that requests fail. Warnings mean that they are slower, or have less to fall back on.
groups:
  - name: terrace
    rules:
      # A target that leaves DNS has no series at all, so up == 0 would miss it.
      - alert: TerraceNoGateway
        expr: absent(up{job="terrace-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No gateway answers.}

      - alert: TerraceNoDecodeNode
        expr: up{job="terrace-gateway"} == 1 unless on (job, instance) terrace_gateway_members{role="decode", state="ready"} > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Gateway {{ $labels.instance }} has no decode node that is ready."}

      # The series exists only with several models.
      - alert: TerraceModelHasNoDecodeNode
        expr: terrace_gateway_model_ready_nodes{role="decode"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Gateway {{ $labels.instance }} has no decode node that is ready for {{ $labels.model }}."}

      # Generation routes only: probes would dilute the ratio, and their 503s would raise it.
      - alert: TerraceRequestsFail
        expr: |
          sum(rate(terrace_gateway_requests_total{route=~"/v1/(chat/completions|completions|messages|responses)", status=~"429|5.."}[5m]))
          / sum(rate(terrace_gateway_requests_total{route=~"/v1/(chat/completions|completions|messages|responses)"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 5% of requests fail or find every queue full.}

      # Long enough for a model to load.
      - alert: TerraceMemberDown
        expr: max by (role) (terrace_gateway_members{state="down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A {{ $labels.role }} member is down. terrace nodes says which."}

      # A member that leaves DNS or etcd is forgotten, and so is never down.
      - alert: TerracePoolEmpty
        expr: |
          max by (role) (max_over_time(terrace_gateway_members{role!="decode", state="ready"}[1d])) > 0
          unless max by (role) (terrace_gateway_members{state="ready"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "No {{ $labels.role }} member is ready, and one was within a day."}

      - alert: TerraceNodeUnpaired
        expr: max by (role) (terrace_gateway_members{state="unpaired"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A {{ $labels.role }} node differs in model, page size, KV type or kernels."}

      - alert: TerraceDiscoveryFails
        expr: terrace_gateway_discovery_errors > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Gateway {{ $labels.instance }} cannot learn of new members from DNS or etcd."}

      # One crash moves many streams, but it stays in the window for less than 10 minutes.
      - alert: TerraceFailoversContinue
        expr: sum(rate(terrace_gateway_failovers_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Requests keep moving to other nodes.}

      - alert: TerraceScrapeFails
        expr: up{job=~"terrace-.+"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is down, or refuses the cluster token."}

      # The old files stay in use, but the process could not start again.
      - alert: TerraceReloadFails
        expr: terrace_reload_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has a bad key file or certificate. Its log says which."}

      - alert: TerraceNodeBacklog
        expr: terrace_node_queued_requests > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.instance }} always has a queue."}

      # A cache fault fails no request, so nothing else shows it.
      - alert: TerraceStoreCallsFail
        expr: rate(terrace_node_store_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.instance }} recomputes what a store should give it."}

      - alert: TerraceDiskFails
        expr: increase(terrace_store_disk_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Store {{ $labels.instance }} cannot write to a disk."}

      - alert: TerraceDiskFallsBehind
        expr: rate(terrace_store_dropped_writes_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Store {{ $labels.instance }} drops pages before they reach the disk."}

      # The series starts at 1 with the first bad page, which increase() does not count.
      - alert: TerraceCorruptPages
        expr: |
          increase(terrace_store_corrupt_pages_total[15m]) > 0
          or (terrace_store_corrupt_pages_total > 0 unless terrace_store_corrupt_pages_total offset 15m)
        labels: {severity: warning}
        annotations: {summary: "Store {{ $labels.instance }} got bad pages from the {{ $labels.source }}."}

      - alert: TerraceNodeHoldsMemory
        expr: terrace_store_quarantined_grants > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A frozen node holds shared memory of store {{ $labels.instance }}."}
