# For Kubernetes 1.30 or newer, with NVIDIA's device plugin. Set the images and the model below, and then:
#   kubectl label node GPU_HOST... terrace-host=true
#   kubectl apply -k deploy/kubernetes
#   kubectl -n terrace create secret generic terrace \
#     --from-literal=cluster-token="$(openssl rand -hex 32)" --from-literal=api-key="$(openssl rand -hex 32)"
# The secret may also hold admin-api-key and hf-token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: terrace

images:
  - {name: terrace, newName: registry.example.com/terrace, newTag: v1}
  - {name: terrace-cuda, newName: registry.example.com/terrace-cuda, newTag: v1}

# Nodes and gateways share these, and restart when they change. Stores keep running.
configMapGenerator:
  - name: model
    literals:
      - TERRACE_MODEL=Qwen/Qwen3-4B
      # Give a commit, so that pods that start on different days load the same weights.
      - TERRACE_REVISION=main

resources:
  - namespace.yaml
  - store.yaml
  - nodes.yaml
  - gateway.yaml
  - network.yaml

patches:
  - path: patches/node.yaml
    target: {kind: Deployment, name: prefill|decode}
  - path: patches/pod.yaml
    target: {kind: Deployment|DaemonSet}

labels:
  - pairs: {app.kubernetes.io/name: terrace}
    includeTemplates: true
