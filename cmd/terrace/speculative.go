package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/node"
)

type speculativeFlags struct {
	SpeculativeAlgorithm       string `placeholder:"NAME" help:"Draft tokens and verify several in a step: NGRAM copies from the prompt and reply, and DSPARK runs a draft model (default: NONE)."`
	SpeculativeDraftModelPath  string `placeholder:"NAME" help:"The folder or Hugging Face id of a DSpark checkpoint. Prefill nodes need it too."`
	SpeculativeDSparkBlockSize int    `name:"speculative-dspark-block-size" placeholder:"N" help:"Tokens that it drafts at once (default: the checkpoint's)."`
}

func (f speculativeFlags) is(algorithm string) bool {
	return strings.EqualFold(strings.TrimSpace(f.SpeculativeAlgorithm), algorithm)
}

func (f speculativeFlags) Validate() error {
	dspark := f.is("DSPARK")
	switch {
	case !dspark && !f.is("NGRAM") && !f.is("NONE") && !f.is(""):
		return fmt.Errorf("--speculative-algorithm must be NGRAM, DSPARK or NONE, not %q", f.SpeculativeAlgorithm)
	case dspark && f.SpeculativeDraftModelPath == "":
		return errors.New("--speculative-algorithm DSPARK needs --speculative-draft-model-path")
	case !dspark && (f.SpeculativeDraftModelPath != "" || f.SpeculativeDSparkBlockSize != 0):
		return errors.New("--speculative-draft-model-path and --speculative-dspark-block-size need --speculative-algorithm DSPARK")
	}
	return setting.Within("speculative-dspark-block-size", f.SpeculativeDSparkBlockSize, 0, model.MaxDraftBlock)
}

func (f modelFlags) source(s speculativeFlags) node.Source {
	return node.Source{
		Model: f.Model, Revision: f.Revision, Dummy: f.dummy(), Quantization: f.Quantization,
		Draft: s.SpeculativeDraftModelPath, DraftBlock: s.SpeculativeDSparkBlockSize,
	}
}
