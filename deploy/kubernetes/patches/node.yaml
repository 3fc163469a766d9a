# What prefill and decode nodes share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  # A surge would wait for a spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Cluster DNS may cache for 30 s, and gateways must know a new node before the next old one goes.
  minReadySeconds: 30
  progressDeadlineSeconds: 1800 # a host's first node downloads the model
  template:
    spec:
      nodeSelector: {terrace-host: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      terminationGracePeriodSeconds: 40
      containers:
        - name: terrace
          image: terrace-cuda
          envFrom:
            - configMapRef: {name: model}
          env:
            - {name: TERRACE_STORE, value: "local-store:7000"}
            - {name: TERRACE_PORT, value: "7000"}
            - {name: TERRACE_METRICS_PORT, value: "7010"}
            - {name: TERRACE_SHUTDOWN_TIMEOUT, value: 30s}
            - name: TERRACE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: terrace, key: hf-token, optional: true}}
          ports:
            - {name: grpc, containerPort: 7000}
            - {name: http, containerPort: 7010}
          # The store's RAM is charged to whichever process touches it first, and a node pins all of it.
          # So a memory limit here would have to include the store's --ram-cache.
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            # For store.sock, which must have the same path as in the store.
            - {name: pages, mountPath: /var/lib/terrace, readOnly: true}
            - {name: models, mountPath: /var/cache/terrace}
      # The host's store makes these folders, and the pod waits for them.
      volumes:
        - name: pages
          hostPath: {path: /var/lib/terrace, type: Directory}
        - name: models
          hostPath: {path: /var/cache/terrace, type: Directory}
