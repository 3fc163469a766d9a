package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// Model is a program whose weights can be read until Close.
type Model struct {
	Config  *Config
	Program *engine.Program

	folded      string // as in network
	taps        []int
	rounding    engine.Code   // as in reader
	checkpoints []*checkpoint // none for random weights
}

// Options say how to open a model.
type Options struct {
	// Random makes seeded random weights from config.json alone.
	Random bool
	// Quantization is the value of --quantization, or empty. A draft stays in 16 bits.
	Quantization string
	// Draft is the folder of a DSpark checkpoint, or empty.
	Draft string
	// DraftBlock is the number of tokens that it drafts at once. Zero takes the checkpoint's.
	DraftBlock int
}

// Open checks the checkpoint in dir against its configuration. It reads little more
// than headers, and those parts of quantised weights that could hold a NaN.
func Open(dir string, o Options) (*Model, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	if err := config.CheckQuantization(o.Quantization); err != nil {
		return nil, err
	}
	m := &Model{Config: config, rounding: roundings[o.Quantization]}
	if err := m.build(dir, o); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) build(dir string, o Options) error {
	w, err := m.weights(dir, m.Config, o.Random)
	if err != nil {
		return err
	}
	var draft *drafter
	if o.Draft != "" {
		config, err := ReadDraftConfig(o.Draft, m.Config)
		if err != nil {
			return err
		}
		w, err := m.weights(o.Draft, config.Config, o.Random)
		if err != nil {
			return err
		}
		config.Block = cmp.Or(o.DraftBlock, config.Block)
		draft, m.taps = newDrafter(config, w), config.Taps
	}
	n := m.Config.family.network(reader{Config: m.Config, weights: w, rounding: m.rounding})
	m.Program = n.program(m.Config, draft)
	m.folded = n.folded
	for _, c := range m.checkpoints {
		if err := cmp.Or(c.err, c.checkUnused()); err != nil {
			return fmt.Errorf("%s: %w", c.dir, err)
		}
	}
	return nil
}

func (m *Model) weights(dir string, config *Config, random bool) (weights, error) {
	if random {
		return dummy{config.quantization}, nil
	}
	files, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{dir: dir, config: config, files: files, frugal: config.quantization != nil || m.rounding != engine.BF16}
	m.checkpoints = append(m.checkpoints, c)
	return c, nil
}

// Digest identifies what the model computes. It reads every weight, and covers
// the program in place of config.json's text, so a setting that changes no
// number leaves the cache valid.
func (m *Model) Digest() string {
	h := sha256.New()
	for _, c := range m.checkpoints {
		c.digest(h)
	}
	if m.checkpoints == nil {
		_, _ = io.WriteString(h, dummyVersion)
	}
	_, _ = fmt.Fprintln(h, m.Config.architecture, m.Program.KV.Heads, m.Program.KV.HeadDim)
	_, _ = io.WriteString(h, m.folded)
	if m.rounding != engine.BF16 {
		_, _ = fmt.Fprintln(h, quant.RoundVersion)
	}
	if m.taps != nil {
		_, _ = fmt.Fprintln(h, "draft", m.taps)
	}
	for _, op := range m.Program.Ops {
		op.Digest(h)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Close lets go of the checkpoint's files. A HostEmbed can still be filled, and keeps them for as long as it is reachable.
func (m *Model) Close() {
	for _, c := range m.checkpoints {
		c.close()
	}
}
