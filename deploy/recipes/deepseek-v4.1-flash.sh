#!/usr/bin/env bash
# DeepSeek-V4.1-Flash in SGLang on four GPUs of 96 GB or more, behind Terrace. Arguments go to SGLang.
#
# Run:     every SGLang flag below through SGLang 0.5.23's argument parser, and its V4.1 pools against a store, on a CPU.
# Not run: this script's servers, the model, or anything on a GPU. The RAM budget is arithmetic.
set -euo pipefail

model=${MODEL:-deepseek-ai/DeepSeek-V4.1-Flash}
name=deepseek-v4.1-flash
store=127.0.0.1:7000

# The store gets the RAM that SGLang leaves. In GiB:
engram=189     # the two tables, once for all ranks
host_pools=96  # HiCache's: for each of 4 ranks, 1.2 times a GPU's KV pool of up to 20
spare=48       # the processes and the system
total=${RAM_GIB:-$(awk '/^MemTotal:/ { print int($2 / 1048576) }' /proc/meminfo)}
ram_cache=$((total - engram - host_pools - spare))
if ((ram_cache < 16)); then
  echo "$total GiB of RAM is too little: this recipe needs $((engram + host_pools + spare + 16))" >&2
  exit 1
fi

# When one process ends, so do the others.
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait' EXIT

terrace store --port 7000 --ram-cache "${ram_cache}GiB" &

SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE=1 \
  terrace decode --engine sglang --model "$model" --served-model-name "$name" --store "$store" --port 7002 --page-size 256 -- \
  --tp-size 4 --ep-size 4 --context-length 524288 --kv-cache-dtype fp8_e4m3 --hicache-ratio 1.2 \
  --speculative-algorithm DSPARK --speculative-dspark-block-size 5 \
  --reasoning-parser deepseek-v41 --tool-call-parser deepseekv41 "$@" &

terrace gateway --engine sglang --model "$name" --store "$store" --decode 127.0.0.1:7002 &

wait -n
