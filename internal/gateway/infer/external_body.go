package infer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// This file builds the request for an external engine. It is one of OpenAI's API,
// whichever API the client used.

// promptFields returns the fields of the engine's request that make up the prompt.
func (e externalEngine) promptFields(req *Request) (map[string]any, error) {
	e.model.orderTools(req)
	fields, err := inputFields(req)
	if err != nil {
		return nil, err
	}
	return fields, addExtras(fields, promptExtras, req, e.pool.Engine())
}

func inputFields(req *Request) (map[string]any, error) {
	switch p := req.Prompt; {
	case p.Chat != nil && len(p.Chat.Messages) > 0:
		defaultThinking(p.Chat, req.Extra)
		fields := p.Chat.ForEngine(p.ReplyStart)
		if len(req.Tools.All) > 0 {
			fields["tools"] = engineTools(p.Chat.Tools, req.Tools.All)
		}
		return fields, unmarkImages(p.Chat, fields)
	case len(p.Tokens) > 0:
		return map[string]any{"prompt": p.Tokens}, nil
	case p.Text != "" && p.Bare:
		return map[string]any{"prompt": p.Text, "add_special_tokens": false}, nil
	case p.Text != "":
		return map[string]any{"prompt": p.Text}, nil
	}
	return nil, Invalid(req.Prompt.Field, "must not be empty")
}

// engineTools marks the strict tools among those that the prompt lists. It also adds the deferred
// ones, since an engine lets the model call only the tools that it is given.
func engineTools(listed []json.RawMessage, all []Tool) []json.RawMessage {
	type place struct {
		index  int
		strict bool
	}
	places := map[string]place{}
	for i, raw := range listed {
		var tool struct {
			Function struct {
				Name   string
				Strict bool
			}
		}
		_ = json.Unmarshal(raw, &tool) // the API has already parsed it
		places[tool.Function.Name] = place{i, tool.Function.Strict}
	}
	tools := slices.Clone(listed)
	for _, tool := range all {
		at, isListed := places[tool.Name]
		if !isListed {
			tools = append(tools, tool.engineJSON())
		} else if tool.Strict && !at.strict {
			tools[at.index] = tool.engineJSON()
		}
	}
	return tools
}

// engineJSON is JSON with `strict`, which an engine enforces and a template has no use for.
func (t Tool) engineJSON() json.RawMessage {
	text := t.JSON()
	if t.Strict {
		return append(bytes.TrimSuffix(text, []byte("}}")), `,"strict":true}}`...)
	}
	return text
}

// routingTokenBytes is how much of a prompt's text routing takes for a token.
const routingTokenBytes = 4

// routingTokens turns a prompt's text into one number for every four bytes. They share prefixes as
// its tokens do, and are about as many, which is all that routing needs.
func routingTokens(fields map[string]any) []int32 {
	if tokens, ok := fields["prompt"].([]int32); ok {
		return tokens
	}
	messages := fields["messages"]
	if withImages, ok := messages.(imageMessages); ok {
		messages = withImages.forRouting()
	}
	// Templates write the tools and the effect of these options before the messages.
	options := maps.Clone(fields)
	for _, name := range []string{"tools", "messages", "prompt", "continue_final_message", "add_generation_prompt", "task"} {
		delete(options, name)
	}
	// The last null keeps the prompt's end out of the bytes that are left over.
	text, _ := json.Marshal([]any{fields["tools"], options, messages, fields["prompt"], nil})
	ids := make([]int32, len(text)/routingTokenBytes)
	for i := range ids {
		ids[i] = int32(binary.LittleEndian.Uint32(text[routingTokenBytes*i:]))
	}
	return ids
}

// replyFields returns the fields that shape the reply. The engine has its own defaults
// for those that the client left out.
func replyFields(req *Request) map[string]any {
	p, fields := req.Params, map[string]any{}
	for _, name := range samplingExtras {
		if value := req.Extra[name]; value != nil {
			fields[name] = value // unless the API has read it into Params, which follow
		}
	}
	for name, value := range map[string]*float64{
		"temperature": p.Temperature, "top_p": p.TopP, "min_p": p.MinP,
		"presence_penalty": p.PresencePenalty, "frequency_penalty": p.FrequencyPenalty, "repetition_penalty": p.RepetitionPenalty,
	} {
		if value != nil {
			fields[name] = *value
		}
	}
	set := func(name string, value any, given bool) {
		if given {
			fields[name] = value
		}
	}
	set("top_k", cmp.Or(first(0, p.TopK), -1), p.TopK != nil)
	if first(1, p.TopP) == 0 { // which engines refuse
		fields["top_p"], fields["top_k"] = 1, 1
	}
	set("logit_bias", p.LogitBias, len(p.LogitBias) > 0)
	set("stop", p.Stop, len(p.Stop) > 0)
	set("stop_token_ids", p.StopTokenIDs, len(p.StopTokenIDs) > 0)
	set("ignore_eos", true, p.IgnoreEOS)
	if top := p.TopLogprobs; top != nil && req.Prompt.Chat != nil {
		fields["logprobs"] = true
		fields["top_logprobs"] = *top
	} else if top != nil {
		fields["logprobs"] = *top
	}
	set("response_format", req.Extra["response_format"], req.StructuralTag)
	set("parallel_tool_calls", false, req.Tools.Single && len(req.Tools.All) > 0)
	set("tool_choice", "required", req.Tools.Required)
	if req.Tools.Required && len(req.Tools.Only) == 1 {
		fields["tool_choice"] = map[string]any{"type": "function", "function": map[string]string{"name": req.Tools.Only[0]}}
	}
	return fields
}

func enginePrompt(req *Request, fields map[string]any, estimate int) (*pb.Prompt, error) {
	body, err := json.Marshal(fields)
	return &pb.Prompt{
		Input:     &pb.Prompt_Engine{Engine: &pb.EngineRequest{Chat: req.Prompt.Chat != nil, Body: body, EstimatedTokens: uint32(estimate)}},
		Tenant:    req.Tenant,
		CacheSalt: req.CacheSalt,
		Weight:    req.Weight,
		Priority:  req.Priority,
	}, err
}
