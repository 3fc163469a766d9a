#!/usr/bin/env bash
# Nanbeige4.2-3B in BF16 with its DSpark draft, in SGLang on one GPU, behind Terrace. Arguments go to SGLang.
#
# Run:     every SGLang flag below through SGLang 0.5.23's argument parser, and a full pool with a draft pool against a store,
#          on a CPU.
# Not run: this script's servers, the model, or anything on a GPU.
set -euo pipefail

model=${MODEL:-Nanbeige/Nanbeige4.2-3B}
draft=${DRAFT:-Nanbeige/Nanbeige4.2-3B-DSpark}
name=nanbeige4.2-3b
store=127.0.0.1:7000

# When one process ends, so do the others.
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait' EXIT

# A token's KV is 176 KiB, so 64 GiB hold 381,000 tokens before the draft's share.
terrace store --port 7000 --ram-cache "${RAM_CACHE:-64GiB}" &

# SGLang's host pool takes another 1.2 times the GPU's KV pool: up to 150 GB beside an H200.
terrace decode --engine sglang --model "$model" --served-model-name "$name" --store "$store" --port 7002 --page-size 64 -- \
  --dtype bfloat16 --hicache-ratio 1.2 \
  --speculative-algorithm DSPARK --speculative-draft-model-path "$draft" --speculative-dspark-block-size 7 \
  --reasoning-parser nanbeige --tool-call-parser nanbeige "$@" &

terrace gateway --engine sglang --model "$name" --store "$store" --decode 127.0.0.1:7002 &

wait -n
