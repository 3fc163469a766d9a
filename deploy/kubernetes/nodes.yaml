# patches/node.yaml has the rest of both pools. Their Services name pods that are not ready too,
# since a gateway checks each node itself, and can then use one as soon as it has loaded.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefill
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: prefill}
  template:
    metadata:
      labels: {app.kubernetes.io/component: prefill}
    spec:
      containers:
        - name: terrace
          args: [prefill]
---
apiVersion: v1
kind: Service
metadata:
  name: prefill
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: prefill}
  ports:
    - {name: grpc, port: 7000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: prefill
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: prefill}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: decode
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: decode}
  template:
    metadata:
      labels: {app.kubernetes.io/component: decode}
    spec:
      # So that a lost host leaves a node for its streams.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: decode}
      containers:
        - name: terrace
          args: [decode]
---
apiVersion: v1
kind: Service
metadata:
  name: decode
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: decode}
  ports:
    - {name: grpc, port: 7000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: decode
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: decode}
