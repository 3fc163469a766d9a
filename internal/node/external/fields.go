package external

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// This file puts a gateway's request into the terms of one engine and its model.

// fields returns a request's JSON fields, in the engine's dialect.
func (c *client) fields(ctx context.Context, m model, r *pb.EngineRequest) (map[string]any, error) {
	var raw map[string]json.RawMessage
	if r == nil || json.Unmarshal(r.GetBody(), &raw) != nil {
		return nil, redact.Statusf(codes.InvalidArgument, "this node runs %s, so its gateway needs --engine %[1]s", redact.Safe(c.kind))
	}
	fields := map[string]any{"model": m.ID}
	for name, value := range raw {
		fields[name] = value
	}
	if c.kind == VLLM && string(raw["continue_final_message"]) == "true" {
		fields["add_generation_prompt"] = false
	}
	if c.kind == SGLang {
		moveEffortBudget(raw, fields)
	}
	var adapter string
	if json.Unmarshal(raw["lora_path"], &adapter) != nil {
		return fields, nil
	}
	if c.kind == VLLM {
		delete(fields, "lora_path")
		fields["model"] = adapter
	}
	return fields, c.checkAdapter(ctx, m, adapter)
}

// moveEffortBudget gives SGLang an effort from 1 to 100, as DeepSeek-V4.1 counts it, among the template's
// options. SGLang's own field takes only names and fractions.
func moveEffortBudget(raw map[string]json.RawMessage, fields map[string]any) {
	var budget int
	var options map[string]json.RawMessage
	if json.Unmarshal(raw["reasoning_effort"], &budget) != nil || budget < 1 {
		return
	}
	if json.Unmarshal(raw["chat_template_kwargs"], &options) != nil || options == nil {
		return // a completion has no template
	}
	options["reasoning_effort"] = raw["reasoning_effort"]
	fields["chat_template_kwargs"] = options
	delete(fields, "reasoning_effort")
}

// checkAdapter refuses a name that the engine does not list, since an engine may take one for a path to load.
func (c *client) checkAdapter(ctx context.Context, m model, name string) error {
	if slices.Contains(m.adapters, name) {
		return nil
	}
	now, err := c.model(ctx) // it may have been loaded since the start
	if err == nil && !slices.Contains(now.adapters, name) {
		return redact.Statusf(codes.InvalidArgument, "the engine has no LoRA adapter named %.80q", name)
	}
	return err
}

var (
	// textOnly matches both engines' refusals of an image for a model that takes none.
	textOnly = regexp.MustCompile(`only supports text input|not a multimodal model|At most 0 image`)
	// aboutImages matches their refusals of one that is damaged, of an unknown format, or one too many.
	aboutImages = regexp.MustCompile(`(?i)image|while loading (multimodal )?data`)
)

// post is open for a prompt. If the engine refuses its images, each becomes a line of text.
// They stay in a client's history, so it could not go on after a refusal.
func (c *client) post(ctx context.Context, path string, fields map[string]any) (io.ReadCloser, error) {
	body, err := c.open(ctx, path, fields)
	if status.Code(err) != codes.InvalidArgument {
		return body, err
	}
	var reason string
	switch {
	case textOnly.MatchString(err.Error()):
		reason = "this model reads only text"
	case strings.Contains(err.Error(), "maximum model length"):
		// vLLM's advice on a long prompt speaks of images. The client must learn that its context is full.
	case aboutImages.MatchString(err.Error()):
		reason = "the engine refused this conversation's images"
	}
	if reason != "" && omitImages(fields, reason) {
		return c.open(ctx, path, fields)
	}
	return nil, err
}

// omitImages reports whether any message had an image.
func omitImages(fields map[string]any, reason string) (changed bool) {
	raw, _ := fields["messages"].(json.RawMessage)
	var messages []map[string]any
	_ = json.Unmarshal(raw, &messages) // without messages there is nothing to change
	for _, message := range messages {
		parts, hasImages := message["content"].([]any)
		if !hasImages {
			continue
		}
		texts := make([]string, len(parts))
		for i, item := range parts {
			part, _ := item.(map[string]any)
			text, _ := part["text"].(string)
			texts[i] = cmp.Or(text, "[image omitted: "+reason+", so you cannot see it]")
		}
		message["content"] = strings.Join(texts, "\n\n")
		changed = true
	}
	if changed {
		fields["messages"] = messages
	}
	return changed
}

// promptFields are those that can change a prompt's tokens.
var promptFields = []string{
	"model", "messages", "tools", "prompt", "documents", "chat_template_kwargs", "reasoning_effort", "thinking", "task",
	"continue_final_message", "add_generation_prompt", "add_special_tokens", "images_config", "max_dynamic_patch", "min_dynamic_patch",
	"tool_choice", "response_format",
}

func (c *client) tokenize(ctx context.Context, fields map[string]any) (ids []int32, err error) {
	if raw, ok := fields["prompt"].(json.RawMessage); ok && json.Unmarshal(raw, &ids) == nil {
		return ids, nil
	}
	fields = maps.Clone(fields)
	maps.DeleteFunc(fields, func(name string, _ any) bool { return !slices.Contains(promptFields, name) })
	body, err := c.post(ctx, "/tokenize", fields)
	if err != nil {
		return nil, err
	}
	var answer struct{ Tokens []int32 }
	err = decode(ctx, body, &answer)
	return answer.Tokens, err
}
