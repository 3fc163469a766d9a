package node

import (
	"context"
	"fmt"
	"os"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/hub"
)

// Source says where a model comes from.
type Source struct {
	// Model is a folder, or a Hugging Face id at Revision.
	Model, Revision string
	// Dummy makes seeded random weights from config.json alone.
	Dummy bool
	// Quantization is the value of --quantization, or empty.
	Quantization string
	// Draft is the folder or id of a draft model, or empty.
	Draft string
	// DraftBlock is the number of tokens that it drafts at once. Zero takes the checkpoint's.
	DraftBlock int
}

// Open fetches and opens the model, which the caller closes. It also returns the
// source with folders in place of ids.
func (s Source) Open(ctx context.Context) (*model.Model, Source, error) {
	local := s
	var err error
	if s.Draft != "" {
		local.Draft, err = s.resolveDraft(ctx)
		if err != nil {
			return nil, local, err
		}
	}
	local.Model, _, err = s.resolve(ctx, true)
	if err != nil {
		return nil, local, err
	}
	m, err := model.Open(local.Model, model.Options{Random: s.Dummy, Quantization: s.Quantization, Draft: local.Draft, DraftBlock: s.DraftBlock})
	return m, local, err
}

// resolve returns the model's folder. It refuses an unsupported model before
// downloading any weights.
func (s Source) resolve(ctx context.Context, weights bool) (string, *model.Config, error) {
	o := hub.Options{Revision: s.Revision, Progress: os.Stderr}
	dir, err := hub.Resolve(ctx, s.Model, o)
	if err != nil {
		return "", nil, err
	}
	config, err := model.ReadConfig(dir)
	if err == nil {
		err = config.CheckQuantization(s.Quantization)
	}
	o.Weights = weights && !s.Dummy
	if err == nil && o.Weights {
		dir, err = hub.Resolve(ctx, s.Model, o)
	}
	return dir, config, err
}

// resolveDraft returns the draft model's folder. It refuses one that does not fit the
// model before downloading any weights.
func (s Source) resolveDraft(ctx context.Context) (string, error) {
	_, config, err := s.resolve(ctx, false)
	if err != nil {
		return "", err
	}
	dir, err := hub.Resolve(ctx, s.Draft, hub.Options{Progress: os.Stderr})
	if err == nil {
		_, err = model.ReadDraftConfig(dir, config)
	}
	if err == nil && !s.Dummy {
		dir, err = hub.Resolve(ctx, s.Draft, hub.Options{Progress: os.Stderr, Weights: true})
	}
	if err != nil {
		return "", fmt.Errorf("--speculative-draft-model-path: %w", err)
	}
	return dir, nil
}
