package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/hub"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// Model describes one of a gateway's models.
type Model struct {
	// Source is a folder or a Hugging Face id. With an external engine it is only a name.
	Source, Revision string
	// Dummy says that the nodes have random weights, so the folder may lack a tokenizer.
	Dummy bool
	// Engine is sglang, vllm, or empty for the built-in engine.
	Engine  string
	Aliases []string

	// Each of these is the flag of the same name.
	ServedModelName                 string
	OverrideGenerationConfig        string
	ChatTemplate                    string
	ReasoningParser, ToolCallParser string
}

// Name returns the name that the model is served under.
func (m Model) Name() string { return cmp.Or(m.ServedModelName, m.Source) }

// CheckParsers checks that the parsers exist, and go together.
func (m Model) CheckParsers() error {
	_, err := m.chat()
	return err
}

// Models has the default model first.
type Models []Model

// Validate checks that each model's settings suit its engine, and that no two share a name.
func (all Models) Validate() error {
	var names []*gateway.Model
	for i, m := range all {
		options, _ := m.chat() // CheckParsers reports the error
		if m.Engine != "" && (options != chat.Options{} || m.OverrideGenerationConfig != "") {
			return all.Blame(i, errors.New("the template, the parsers and the sampling defaults are the engine's; give it those flags after the nodes' --"))
		}
		names = append(names, &gateway.Model{Name: m.Name(), Aliases: m.Aliases})
	}
	return gateway.CheckNames(names)
}

// Blame names the model at an index in its error, if there are several.
func (all Models) Blame(index int, err error) error {
	if err == nil || len(all) == 1 {
		return err
	}
	return fmt.Errorf("model %s: %w", all[index].Name(), err)
}

// load reads what the gateway needs of each model. It downloads no weights.
func (all Models) load(ctx context.Context, o Options) ([]*gateway.Model, error) {
	loaded := make([]*gateway.Model, len(all))
	for i, m := range all {
		served, err := m.load(ctx, o)
		if err != nil {
			return nil, all.Blame(i, err)
		}
		served.Aliases = m.Aliases
		served.SortTools = o.SortTools
		log := slog.Default()
		if len(all) > 1 {
			log = log.With("model", served.Name)
		}
		if served.Template != nil {
			logFormats(log, served.Template)
		}
		loaded[i] = served
	}
	return loaded, nil
}

func (m Model) load(ctx context.Context, o Options) (*gateway.Model, error) {
	if m.Engine != "" {
		return gateway.ExternalModel(m.Name()), nil
	}
	dir, err := hub.Resolve(ctx, m.Source, hub.Options{Revision: m.Revision, Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	options, err := m.chat()
	if err != nil {
		return nil, err
	}
	options.ForgetReplies = o.DisableReplyMemory
	return gateway.LoadModel(gateway.ModelConfig{
		Dir: dir, Name: m.Name(), Vocab: config.Vocab, EOS: config.EOS, Dummy: m.Dummy,
		Override: m.OverrideGenerationConfig, Chat: options,
	})
}

// needs returns what the nodes of each loaded model must have.
func (all Models) needs(loaded []*gateway.Model) []nodepool.Model {
	needs := make([]nodepool.Model, len(all))
	for i, m := range all {
		needs[i] = nodepool.Model{Name: m.Name(), Engine: m.Engine}
		if m.Engine == "" {
			needs[i].Vocab = loaded[i].Vocab
		}
	}
	return needs
}

// logFormats says how replies are parsed, and warns if the model may not know that form of calls.
func logFormats(log *slog.Logger, template *chat.Template) {
	log.Info("chat formats", template.Describe()...)
	if cause := template.Fallback(); cause != "" {
		log.Warn("tool calls use a fallback form, which the model may not have been trained on", "form", template.Calls.Name, "cause", cause)
	}
}
