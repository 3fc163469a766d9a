apiVersion: v1
kind: Namespace
metadata:
  name: terrace
  labels:
    # The baseline level forbids hostPath and hostPID.
    pod-security.kubernetes.io/enforce: privileged
