# Egress stays open, for DNS and the model's download. The kubelet's probes need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: members
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [store, prefill, decode]}
  policyTypes: [Ingress]
  ingress:
    # gRPC and pages. Nodes also read from the stores of other hosts.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: terrace}
      ports:
        - {port: 7000}
        - {port: 7020}
    # Prometheus holds the cluster token, so it gets no port but that of the metrics.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: 7010}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: gateway}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000}
