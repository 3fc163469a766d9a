package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/modellist"
	"github.com/terrace-kv/terrace/internal/cli/serve"
	"github.com/terrace-kv/terrace/internal/gateway/service"
)

// servingFlags say how a gateway serves one model.
type servingFlags struct {
	ServedModelName          string   `placeholder:"NAME" help:"The model's name in responses, which its nodes must have too (default: --model)."`
	ModelAlias               []string `placeholder:"NAME" help:"More names by which requests choose this model among several. A * stands for any text."`
	OverrideGenerationConfig string   `placeholder:"JSON" help:"Sampling defaults to lay over generation_config.json."`
	ChatTemplate             homePath `placeholder:"FILE" help:"A Jinja file to use in place of the model's chat template."`
	ReasoningParser          string   `default:"auto" placeholder:"NAME" help:"How replies hold reasoning: auto, from the template, think, gpt-oss, gemma4 or none."`
	ToolCallParser           string   `default:"auto" placeholder:"NAME" help:"How replies call tools: auto, from the template, hermes, granite, llama3_json, qwen3_coder, gpt-oss, gemma4 or none."`
}

func (f servingFlags) model(m modelFlags, engine engineName) service.Model {
	model := service.Model{
		Source: m.Model, Revision: m.Revision, Dummy: m.dummy(), Engine: string(engine), ServedModelName: f.ServedModelName,
		OverrideGenerationConfig: f.OverrideGenerationConfig, ChatTemplate: string(f.ChatTemplate),
		ReasoningParser: f.ReasoningParser, ToolCallParser: f.ToolCallParser,
	}
	for _, alias := range f.ModelAlias {
		model.Aliases = append(model.Aliases, strings.TrimSpace(alias))
	}
	return model
}

func (f servingFlags) Validate() error { return f.model(modelFlags{}, "").CheckParsers() }

// gatewayModel has the settings of a gateway's --extra-model.
type gatewayModel struct {
	Model   modelFlags   `embed:""`
	Serving servingFlags `embed:""`
	Engine  engineName
}

// extraModels is the value of --extra-model, whose settings are the flags of F.
type extraModels[F any] []modellist.Settings

// Decode implements kong.MapperValue.
func (e *extraModels[F]) Decode(ctx *kong.DecodeContext) error {
	token := ctx.Scan.Pop()
	if !token.IsValue() {
		return errors.New("expected a model or its settings")
	}
	more, err := modellist.Read(token.Value)
	if err != nil {
		return err
	}
	if err := modellist.CheckCount(len(*e) + len(more)); err != nil {
		return err
	}
	for _, settings := range more {
		if _, err := fillModel[F](settings, nil); err != nil {
			return err
		}
	}
	*e = append(*e, more...)
	return nil
}

// fillModel parses one model's settings.
func fillModel[F any](settings, inherited modellist.Settings) (flags F, err error) {
	err = settings.Fill(&flags, inherited, kong.Vars{"mem_fraction": fmt.Sprint(serve.DefaultMemFraction)})
	return flags, err
}
