# Decode on card 0 and prefill on card 1. It needs NVIDIA's Container Toolkit.
#   docker compose -f compose.yaml -f compose.gpu.yaml up --build --wait
#
# With one card, add --scale prefill=0. A service's replicas all get the same card,
# so for more cards add services like these, with decode or prefill as a network alias.
x-node: &node
  build: {target: cuda}
  environment:
    TERRACE_DEVICE_CACHE: # nearly all of the card, unless it is set
  ulimits:
    memlock: -1 # a node pins the store's RAM

services:
  prefill:
    <<: *node
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, capabilities: [gpu], device_ids: ["${PREFILL_GPU:-1}"]}

  decode:
    <<: *node
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, capabilities: [gpu], device_ids: ["${DECODE_GPU:-0}"]}
