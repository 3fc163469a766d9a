package model

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/safetensors"
)

// Model is a program whose weights can be read until Close.
type Model struct {
	Config  *Config
	Program *engine.Program

	checkpoint *checkpoint // nil for random weights
}

// Open checks the checkpoint in dir against its configuration, reading little
// more than headers. With random set, it needs only config.json.
func Open(dir string, random bool) (*Model, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	if random {
		return &Model{Config: config, Program: config.program(dummy{})}, nil
	}
	files, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{files: files}
	m := &Model{Config: config, Program: config.program(c), checkpoint: c}
	if c.err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", dir, c.err)
	}
	return m, nil
}

// Digest identifies what the model computes. It reads every weight, and covers
// the program in place of config.json's text, so a setting that changes no
// number leaves the cache valid.
func (m *Model) Digest() string {
	h := sha256.New()
	if m.checkpoint != nil {
		m.checkpoint.digest(h)
	} else {
		_, _ = io.WriteString(h, dummyVersion)
	}
	put := func(fields ...any) { _, _ = fmt.Fprintln(h, fields...) }
	put(m.Config.arch.name, m.Program.KV.Heads, m.Program.KV.HeadDim)
	for _, op := range m.Program.Ops {
		switch op := op.(type) {
		case engine.Embed:
			put("embed", op.Table.Rows, op.Table.Cols, op.Scale)
		case engine.Norm:
			put("norm", op.Eps, op.Add)
		case engine.Linear:
			put("linear", op.W.Rows, op.W.Cols, op.Bias != nil, op.Add)
		case engine.Gated:
			put("gated", op.W.Rows, op.W.Cols, op.Bias != nil, int(op.Act))
		case engine.WriteKV:
			put("write", op.Slot.Group, op.Slot.Layer, op.QNorm != nil, op.Eps, op.Rope.Scale, op.Rope.InvFreq)
		case engine.Attend:
			put("attend", op.Scale, op.Window)
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Close lets go of the checkpoint's files.
func (m *Model) Close() {
	if m.checkpoint != nil {
		_ = m.checkpoint.files.Close() // unmapping read-only files loses nothing
	}
}
