// Package doctor checks that a machine and its cards are fit to run Terrace.
package doctor

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/node"
)

// Config says what to check.
type Config struct {
	Devices node.Devices
	// Quick checks attention for only one shape of heads, and only one format of quantised weights.
	// It leaves out the operations of the Qwen3.5 line and Qwen4.
	Quick   bool
	DataDir string
	JSON    bool
}

type finding struct {
	Check  string `json:"check"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Run prints the result of each check, and fails if any has.
func Run(ctx context.Context, c Config) error {
	checks, err := c.checks()
	if err != nil {
		return err
	}
	var findings []finding
	failed := 0
	for _, one := range checks {
		detail, err := one.Run()
		verdict := "ok"
		if err != nil {
			verdict = "FAIL"
			detail = err.Error()
			failed++
		}
		findings = append(findings, finding{one.Name, err == nil, detail})
		if !c.JSON {
			fmt.Printf("%-4s  %s: %s\n", verdict, one.Name, detail)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if c.JSON {
		err = present.PrintJSON(findings)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(checks))
	}
	return err
}

// checks covers the host, and then the GPUs, or the CPU if nodes would run there.
func (c Config) checks() ([]check.Check, error) {
	checks := hostChecks(c.DataDir)
	shapes := check.Shapes
	formats := usualFormats()
	if c.Quick {
		shapes = shapes[:1]
		formats = formats[:1]
	}
	if c.Devices.Device != "cpu" {
		cards, err := c.Devices.Find()
		if err == nil {
			return append(checks, c.gpuChecks(cards, shapes, formats)...), nil
		}
		checks = append(checks, check.Check{Name: "GPU", Run: func() (string, error) {
			if c.Devices.NeedGPU() {
				return "", err
			}
			return "none can be used, so nodes run on the CPU: " + err.Error(), nil
		}})
	}
	backend, err := cpu.New("auto", machine.Cores())
	if err == nil && !c.Devices.NeedGPU() {
		checks = append(checks, prefixed("CPU ("+cpu.Classes()[0]+")", check.Kernels(backend, shapes...))...)
	}
	return checks, err
}

func (c Config) gpuChecks(cards []*gpu.Device, shapes []check.Shape, formats []trial.NamedFormat) []check.Check {
	// Every fast path is tried again, here or at a node's next start.
	if err := cuda.ForgetVerdicts(); err != nil {
		slog.Warn("cannot forget which GPU fast paths were chosen", "error", err)
	}
	var all []check.Check
	for _, card := range cards {
		backend := cuda.New(card)
		checks := []check.Check{describeCard(card), check.PageCopies(card)}
		for _, shape := range shapes {
			checks = append(checks, fastPaths(backend, shape))
		}
		checks = append(checks, check.Kernels(backend, shapes...)...)
		if !c.Quick {
			checks = append(checks, check.Options(backend, shapes[0])...)
			checks = append(checks, check.Hybrid(backend, shapes[0])...)
		}
		for _, f := range formats {
			checks = append(checks, packedPaths(backend, shapes[0], f), check.Quantized(backend, shapes[0], f.Format))
		}
		all = append(all, prefixed(fmt.Sprint("GPU ", card.Index), checks)...)
	}
	return all
}

// prefixed puts a device's name before the names of its checks.
func prefixed(device string, checks []check.Check) []check.Check {
	for i := range checks {
		checks[i].Name = device + " " + checks[i].Name
	}
	return checks
}
