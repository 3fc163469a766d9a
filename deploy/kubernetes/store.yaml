apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: store
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: store}
  # A store locks its folder, so the old one must stop first.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/component: store}
    spec:
      nodeSelector: {terrace-host: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # The store waits for a failed node to exit before it reuses that node's shared memory.
      # Before Linux 6.5, it can watch only processes that it sees.
      hostPID: true
      terminationGracePeriodSeconds: 70
      initContainers:
        # The kubelet makes host folders as root, and fsGroup does not apply to them.
        - name: own-folders
          image: terrace
          command: [install, -d, -o, "10001", -g, "10001", -m, "700", /var/lib/terrace, /var/cache/terrace]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, FOWNER]}
          volumeMounts:
            - {name: pages, mountPath: /var/lib/terrace}
            - {name: models, mountPath: /var/cache/terrace}
      containers:
        - name: terrace
          image: terrace
          args:
            - store
            - --port=7000
            - --metrics-port=7010
            - --page-port=7020
            - --ram-cache=32GiB
            - --shutdown-timeout=60s
          ports:
            - {name: grpc, containerPort: 7000}
            - {name: http, containerPort: 7010}
            - {name: pages, containerPort: 7020}
          # --ram-cache, and room for the index.
          resources:
            requests: {cpu: "1", memory: 36Gi}
            limits: {memory: 36Gi}
          volumeMounts:
            - {name: pages, mountPath: /var/lib/terrace}
      volumes:
        # Mount a fast disk here. The disk tier takes a quarter of its free space, or --disk-cache.
        - name: pages
          hostPath: {path: /var/lib/terrace, type: DirectoryOrCreate}
        - name: models
          hostPath: {path: /var/cache/terrace, type: DirectoryOrCreate}
---
# Every store, for the gateways.
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: store}
  ports:
    - {name: grpc, port: 7000}
---
# The store on the caller's own host, for the nodes. Unlike a host port, it stays under the NetworkPolicy.
apiVersion: v1
kind: Service
metadata:
  name: local-store
spec:
  internalTrafficPolicy: Local
  selector: {app.kubernetes.io/component: store}
  ports:
    - {name: grpc, port: 7000}
    - {name: pages, port: 7020} # for a node that cannot open the socket
