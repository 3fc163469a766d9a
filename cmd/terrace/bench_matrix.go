package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/terrace-kv/terrace/internal/bench/matrix"
)

type benchMatrixCmd struct {
	Addr          string        `default:"http://127.0.0.1:8000" help:"The server's URL."`
	APIKey        string        `name:"api-key" placeholder:"KEY" help:"The server's key."`
	Model         string        `env:"-" placeholder:"NAME" help:"The model to ask for (default: the first that the server lists)."`
	ContextLength matrix.Tokens `env:"-" placeholder:"N" help:"Most tokens in a prompt and its reply (default: what the server says)."`
	Concurrency   []int         `placeholder:"N" help:"Streams at once (default: 1,2,4,…,128), or with --trace conversations at once (default: 4)."`
	Timeout       time.Duration `default:"10m" help:"How long the server may send no token, or with --trace be away."`
	Output        homePath      `placeholder:"PREFIX" help:"Write PREFIX.md, PREFIX.json and PREFIX.html (default: bench-DATE-TIME)."`
	JSON          bool          `name:"json" help:"Print JSON in place of Markdown."`

	Contexts []matrix.Tokens `group:"Matrix" placeholder:"N" help:"Prompt lengths, such as 512,8k (default: six doublings, up to the server's context or 256k)."`
	Duration time.Duration   `group:"Matrix" default:"30s" help:"How long each cell's decode is measured."`
	KVBudget matrix.Tokens   `group:"Matrix" name:"kv-budget" placeholder:"N" help:"Skip cells whose streams would hold more tokens than this, with no page shared."`
	Distinct bool            `group:"Matrix" help:"Give each stream a prompt of its own."`

	Trace         string  `group:"Agents" placeholder:"FILE" help:"Replay this Mooncake-format trace in place of the matrix: a file, an .xz file, or - for standard input."`
	PageSize      int     `env:"-" group:"Agents" default:"256" help:"The trace's block size."`
	Conversations int     `group:"Agents" default:"16" help:"How many of its conversations to replay, or 0 for all."`
	Requests      int     `group:"Agents" placeholder:"N" help:"Most requests in all, dealt evenly among the conversations."`
	Scale         float64 `group:"Agents" placeholder:"X" help:"Multiply every length by this, at most 1 (default: so that the longest request fits)."`
}

func (c *benchMatrixCmd) Validate() error {
	switch {
	case c.Trace != "" && (len(c.Contexts) > 0 || c.KVBudget > 0 || c.Distinct):
		return errors.New("--contexts, --kv-budget and --distinct do not go with --trace")
	case c.Trace != "" && len(c.Concurrency) > 1:
		return errors.New("--trace takes one --concurrency")
	case c.Trace == "" && (c.Scale != 0 || c.Requests != 0):
		return errors.New("--scale and --requests need --trace")
	case !(0 <= c.Scale && c.Scale <= 1):
		return fmt.Errorf("--scale must be from 0 to 1, not %g", c.Scale)
	case c.Duration <= 0 || c.Duration > 24*time.Hour:
		return fmt.Errorf("--duration must be above 0 and at most 24h, not %s", c.Duration)
	case c.Timeout <= 0:
		return fmt.Errorf("--timeout must be above 0, not %s", c.Timeout)
	}
	errs := []error{
		within("context-length", int(c.ContextLength), 0, matrix.MaxTokens), within("page-size", c.PageSize, 1, 1<<20),
		within("conversations", c.Conversations, 0, 1<<30), within("requests", c.Requests, 0, 1<<30),
	}
	for _, n := range c.Contexts {
		errs = append(errs, within("contexts", int(n), 1, matrix.MaxTokens))
	}
	for _, n := range c.Concurrency {
		errs = append(errs, within("concurrency", n, 1, matrix.MaxStreams))
	}
	return errors.Join(errs...)
}

// prefix finds a bad --output before the run, and not after it.
func (c *benchMatrixCmd) prefix() (string, error) {
	prefix := string(c.Output)
	if info, err := os.Stat(cmp.Or(prefix, ".")); err == nil && info.IsDir() {
		prefix = filepath.Join(prefix, time.Now().Format("bench-20060102-150405"))
	}
	trace, _ := os.Stat(c.Trace)
	for _, extension := range matrix.Extensions {
		prefix = strings.TrimSuffix(prefix, extension)
	}
	for _, extension := range matrix.Extensions {
		if file, _ := os.Stat(prefix + extension); os.SameFile(file, trace) {
			return "", errors.New("--output would overwrite the trace")
		}
	}
	if err := unix.Access(filepath.Dir(prefix)+"/", unix.W_OK); err != nil {
		return "", fmt.Errorf("--output: cannot write in %s: %w", filepath.Dir(prefix), err)
	}
	return prefix, nil
}

func (c *benchMatrixCmd) measure(ctx context.Context) (*matrix.Report, error) {
	show, finish := matrix.ShowProgress(os.Stderr)
	defer finish()
	s := matrix.Server{Addr: c.Addr, APIKey: c.APIKey, Model: c.Model, ContextLength: int(c.ContextLength), Timeout: c.Timeout, Progress: show}
	if c.Trace == "" {
		return matrix.Run(ctx, s, matrix.Options{
			Contexts: c.Contexts, Concurrency: c.Concurrency, Duration: c.Duration, KVBudget: c.KVBudget, Distinct: c.Distinct,
		})
	}
	trace, err := (&replayCmd{Trace: c.Trace, PageSize: c.PageSize}).read()
	if err != nil {
		return nil, fmt.Errorf("trace %s: %w", c.Trace, err)
	}
	return matrix.RunAgents(ctx, s, matrix.AgentOptions{
		Trace: trace, Conversations: c.Conversations, Requests: c.Requests, Concurrency: cmp.Or(c.Concurrency...), Scale: c.Scale,
	})
}

func (c *benchMatrixCmd) Run(ctx context.Context) error {
	prefix, err := c.prefix()
	if err != nil {
		return err
	}
	r, err := c.measure(ctx)
	if r == nil {
		return err
	}
	saveErr := r.Save(prefix)
	if saveErr == nil {
		fmt.Fprintf(os.Stderr, "wrote %s.md, .json and .html\n", prefix)
	}
	if c.JSON {
		return errors.Join(err, saveErr, r.WriteJSON(os.Stdout))
	}
	return errors.Join(err, saveErr, r.WriteMarkdown(os.Stdout))
}
