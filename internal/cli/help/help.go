// Package help adds examples to the help of the terrace command, and completes it in shells.
package help

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

// example is a command line without "terrace", and an optional remark on it.
type example struct{ line, remark string }

// examples holds each command's examples, by its path.
var examples = map[string][]example{
	"": {
		{"serve --model HuggingFaceTB/SmolLM2-135M-Instruct", ""},
		{"cache explain request.json", "why does this request miss?"},
		{"report --since 24h", ""},
	},
	"serve": {
		{"serve --model HuggingFaceTB/SmolLM2-135M-Instruct", ""},
		{"serve --model ./my-model --ram-cache 64GiB --disk-cache 1TB --port 9000", ""},
		{"serve --model ./my-model --config terrace.yaml --log-format json", ""},
		{"serve --model org/large --extra-model org/small,model-alias=fast", ""},
		{"serve --engine sglang --model org/large --data-dir /nvme/terrace -- --tp-size 4", ""},
	},
	"store":   {{"store --port 7000 --data-dir /nvme/terrace --ram-cache 256GiB", ""}},
	"prefill": {{"prefill --model ./my-model --store 127.0.0.1:7000 --port 7001", ""}},
	"decode": {
		{"decode --model ./my-model --store 127.0.0.1:7000 --port 7002", ""},
		{"decode --engine sglang --model org/large --store 127.0.0.1:7000 --port 7002 -- --tp-size 4", ""},
	},
	"gateway": {{"gateway --model ./my-model --store 127.0.0.1:7000 --prefill 127.0.0.1:7001 --decode 127.0.0.1:7002", ""}},
	"cache": {
		{"cache stats", ""},
		{"cache explain request.json", ""},
		{"cache tree", ""},
	},
	"cache stats": {
		{"cache stats", ""},
		{"cache stats --by tenant,group", ""},
		{"cache stats --store 127.0.0.1:7000", "of a store without a gateway"},
		{"cache stats --data-dir ~/.cache/terrace", "of a stopped store"},
	},
	"cache explain": {
		{"cache explain request.json", "what would it hit now?"},
		{"cache explain before.json after.json", "where do they part?"},
		{"cache explain chatcmpl-019b…", "what did it hit then?"},
	},
	"cache tree": {
		{"cache tree", "the largest prefixes"},
		{"cache tree 3fa9c2d17b04 --all", "all that follows one"},
	},
	"cache ls": {
		{"cache ls --tier disk --tenant alice", ""},
		{"cache ls --pinned --all --json", ""},
	},
	"cache show": {
		{"cache show 3fa9c2d17b04", ""},
		{"cache show request.json --tenant alice", ""},
	},
	"cache pin":  {{"cache pin request.json --for 7d", ""}},
	"cache pins": {{"cache pins --tenant alice", ""}},
	"cache unpin": {
		{"cache unpin request.json", ""},
		{"cache unpin --all", ""},
	},
	"cache evict": {
		{"cache evict --tenant alice --dry-run", ""},
		{"cache evict --model org/old-model", ""},
		{"cache evict 3fa9c2d17b04", "a branch of the tree"},
	},
	"cache verify": {
		{"cache verify", "drops what is damaged"},
		{"cache verify --data-dir ~/.cache/terrace", "only reports it"},
	},
	"report": {
		{"report --since 24h", ""},
		{"report --since 1h --compare previous", "beside the hour before"},
		{"report --since 2026-03-01 --until 2026-03-08 --format csv", ""},
	},
	"requests": {{"requests --misses", "then: terrace cache explain ID"}},
	"nodes":    {{"nodes --addr http://gateway:8000", ""}},
	"trace":    {{"trace --since 24h > trace.jsonl", "then: terrace replay trace.jsonl"}},
	"drain": {
		{"drain decode-1 --timeout 2m", ""},
		{"drain decode-1 --undo", ""},
	},
	"replay": {{"replay trace.jsonl --page-bytes 227840 --ram-cache 8GiB", ""}},
	"completion": {
		{"completion bash >> ~/.bashrc", ""},
		{"completion fish > ~/.config/fish/completions/terrace.fish", ""},
	},
	"doctor": {{"doctor", ""}},
	"bench matrix": {
		{"bench matrix", ""},
		{"bench matrix --addr gpu:30000 --contexts 8k,32k --concurrency 1,8 --distinct", ""},
		{"bench matrix --trace agents.jsonl.xz --conversations 8 --requests 200", ""},
	},
	"bench engine": {{"bench engine --model HuggingFaceTB/SmolLM2-135M-Instruct", ""}},
	"bench store":  {{"bench store", ""}},
}

const exitCodes = `
Exit codes: 1 failure, 2 wrong usage or input, 3 no gateway, 4 key refused,
5 not found, 6 a process did not answer, 7 damaged pages.
`

// Print is kong's help with examples added after the flags, where they stay in sight.
func Print(options kong.HelpOptions, ctx *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	var path []string
	for node := ctx.Selected(); node != nil && node.Parent != nil; node = node.Parent {
		path = append([]string{node.Name}, path...)
	}
	var b strings.Builder
	for i, e := range examples[strings.Join(path, " ")] {
		if i == 0 {
			b.WriteString("\nExamples:\n")
		}
		if e.remark == "" {
			fmt.Fprintf(&b, "  terrace %s\n", e.line)
		} else {
			fmt.Fprintf(&b, "  terrace %-41s # %s\n", e.line, e.remark)
		}
	}
	if len(path) == 0 {
		b.WriteString(exitCodes)
	}
	_, err := fmt.Fprint(ctx.Stdout, b.String())
	return err
}
