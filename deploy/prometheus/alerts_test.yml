# promtool test rules alerts_test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]

tests:
  - name: a rolling update, bad requests and failed probes are quiet
    interval: 1m
    input_series:
      - {series: 'up{job="terrace-gateway", instance="g"}', values: 1x60}
      - {series: 'up{job="terrace-members", instance="n"}', values: 1 0x3 1x55}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="decode", state="ready"}', values: 2 1x10 2x48}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="decode", state="down"}', values: 0 1x10 0x48}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="prefill", state="ready"}', values: 0x60}
      - {series: 'terrace_gateway_model_ready_nodes{instance="g", model="small", role="decode"}', values: 1 0 1x58}
      - {series: 'terrace_gateway_model_ready_nodes{instance="g", model="small", role="prefill"}', values: 0x60}
      - {series: 'terrace_reload_failing{instance="g"}', values: 0 1x3 0x55}
      - {series: 'terrace_gateway_failovers_total', values: 0 100x59}
      - {series: 'terrace_gateway_requests_total{route="/v1/messages", status="200"}', values: 0+100x60}
      - {series: 'terrace_gateway_requests_total{route="/v1/messages", status="400"}', values: 0+50x60}
      - {series: 'terrace_gateway_requests_total{route="/v1/messages", status="503"}', values: 0+1x60}
      - {series: 'terrace_gateway_requests_total{route="/health", status="503"}', values: 0+50x60}
      - {series: 'terrace_node_store_errors_total{instance="n"}', values: 0 40x59}
      - {series: 'terrace_node_queued_requests{instance="n"}', values: 5x10 0x49}
      - {series: 'terrace_store_dropped_writes_total{instance="s"}', values: 0 40x59}
      - {series: 'terrace_store_quarantined_grants{instance="s"}', values: 0 1 0x58}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: the only gateway leaves DNS
    interval: 1m
    input_series:
      - {series: 'up{job="terrace-gateway", instance="g"}', values: 1 stale}
    promql_expr_test:
      - expr: &firing count by (alertname, instance, role) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TerraceNoGateway"}', value: 1}

  - name: gateways without decode nodes, whether their series is zero or missing
    interval: 1m
    input_series:
      - {series: 'up{job="terrace-gateway", instance="fine"}', values: 1x20}
      - {series: 'up{job="terrace-gateway", instance="zero"}', values: 1x20}
      - {series: 'up{job="terrace-gateway", instance="missing"}', values: 1x20}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="fine", role="decode", state="ready"}', values: 1x20}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="zero", role="decode", state="ready"}', values: 0x20}
      - {series: 'terrace_gateway_requests_total{route="/v1/responses", status="200"}', values: 0+90x20}
      - {series: 'terrace_gateway_requests_total{route="/v1/responses", status="503"}', values: 0+4x20}
      - {series: 'terrace_gateway_requests_total{route="/v1/chat/completions", status="429"}', values: 0+4x20}
      - {series: 'terrace_gateway_requests_total{route="/ready", status="200"}', values: 0+500x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TerraceNoDecodeNode", instance="zero"}', value: 1}
          - {labels: '{alertname="TerraceNoDecodeNode", instance="missing"}', value: 1}
          - {labels: '{alertname="TerraceRequestsFail"}', value: 1}

  - name: one of two models has no decode node
    interval: 1m
    input_series:
      - {series: 'up{job="terrace-gateway", instance="g"}', values: 1x5}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="decode", state="ready"}', values: 2 1x4}
      - {series: 'terrace_gateway_model_ready_nodes{instance="g", model="large", role="decode"}', values: 1x5}
      - {series: 'terrace_gateway_model_ready_nodes{instance="g", model="small", role="decode"}', values: 1 0x4}
    promql_expr_test:
      - expr: count by (alertname, instance, model) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TerraceModelHasNoDecodeNode", instance="g", model="small"}', value: 1}

  - name: lasting trouble that fails no request
    interval: 1m
    input_series:
      - {series: 'up{job="terrace-gateway", instance="g"}', values: 1x40}
      - {series: 'up{job="terrace-members", instance="n"}', values: 0x40}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="decode", state="ready"}', values: 1x40}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="decode", state="unpaired"}', values: 1x40}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="prefill", state="ready"}', values: 1 0x39}
      - {series: 'terrace_gateway_members{job="terrace-gateway", instance="g", role="store", state="down"}', values: 1x40}
      - {series: 'terrace_gateway_discovery_errors{instance="g"}', values: 1x40}
      - {series: 'terrace_gateway_failovers_total', values: 0+1x40}
      - {series: 'terrace_reload_failing{instance="g"}', values: 1x40}
      - {series: 'terrace_node_queued_requests{instance="n"}', values: 3x40}
      - {series: 'terrace_node_store_errors_total{instance="n"}', values: 0+1x40}
      - {series: 'terrace_store_disk_errors_total{instance="s"}', values: 0x30 1x9}
      - {series: 'terrace_store_dropped_writes_total{instance="s"}', values: 0+1x40}
      - {series: 'terrace_store_quarantined_grants{instance="s"}', values: 1x40}
      - {series: 'terrace_store_corrupt_pages_total{instance="first", source="disk"}', values: _x30 1x10}
      - {series: 'terrace_store_corrupt_pages_total{instance="again", source="disk"}', values: 1x30 2x9}
      - {series: 'terrace_store_corrupt_pages_total{instance="long ago", source="disk"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TerraceScrapeFails", instance="n"}', value: 1}
          - {labels: '{alertname="TerraceNodeUnpaired", role="decode"}', value: 1}
          - {labels: '{alertname="TerracePoolEmpty", role="prefill"}', value: 1}
          - {labels: '{alertname="TerraceMemberDown", role="store"}', value: 1}
          - {labels: '{alertname="TerraceDiscoveryFails", instance="g"}', value: 1}
          - {labels: '{alertname="TerraceFailoversContinue"}', value: 1}
          - {labels: '{alertname="TerraceReloadFails", instance="g"}', value: 1}
          - {labels: '{alertname="TerraceNodeBacklog", instance="n"}', value: 1}
          - {labels: '{alertname="TerraceStoreCallsFail", instance="n"}', value: 1}
          - {labels: '{alertname="TerraceDiskFails", instance="s"}', value: 1}
          - {labels: '{alertname="TerraceDiskFallsBehind", instance="s"}', value: 1}
          - {labels: '{alertname="TerraceNodeHoldsMemory", instance="s"}', value: 1}
          - {labels: '{alertname="TerraceCorruptPages", instance="first"}', value: 1}
          - {labels: '{alertname="TerraceCorruptPages", instance="again"}', value: 1}
