#!/usr/bin/env bash
# Builds a folder that tests and measures a GPU host by itself. See CONTRIBUTING.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

go build -ldflags='-s -w' -o "$work/terrace" ./cmd/terrace
go test -c -ldflags='-s -w' -o "$work/" ./internal/engine/cuda ./test/e2e
cp -r testdata scripts/gpu/{nanbeige4.2-3b,nanbeige4.2-3b-dspark,qwen3-30b-a3b,qwen3-30b-a3b-fp8,qwen3.5-35b-a3b,gpt-oss-20b,sglang-h200.json,torch_ops.py} "$work"
mkdir -p "$out"
tar -C "$work" -czf "$out/files.tar.gz" .
cp scripts/gpu/run "$out"

bytes=$(du -sb "$out" | cut -f1)
echo "$out is $((bytes / 1000000)) MB. Copy it to a GPU host and start its run script."
((bytes < 40000000)) || { echo "that is over the limit of 40 MB" >&2; exit 1; }
