// Package anthropic converts between Anthropic's Messages API and the requests
// and events of package infer. It does no I/O of its own.
package anthropic

import (
	"cmp"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type request struct {
	jsonin.Extras
	Model        string               `json:"model"`
	System       jsonin.TextOr[block] `json:"system"`
	Messages     []message            `json:"messages"`
	Tools        []tool               `json:"tools"`
	ToolChoice   toolChoice           `json:"tool_choice"`
	Thinking     thinking             `json:"thinking"`
	OutputConfig outputConfig         `json:"output_config"`
	OutputFormat *format              `json:"output_format"`

	CacheControl      *cacheControl      `json:"cache_control"`
	ContextManagement *contextManagement `json:"context_management"`
	Compaction        *compactionRequest `json:"compaction"`

	MaxTokens   *float64                   `json:"max_tokens"`
	Temperature *float64                   `json:"temperature"`
	TopP        *float64                   `json:"top_p"`
	Stop        []string                   `json:"stop_sequences"`
	Stream      bool                       `json:"stream"`
	CacheSalt   string                     `json:"cache_salt"`
	Kwargs      map[string]json.RawMessage `json:"chat_template_kwargs"`

	// These are read only to be refused.
	Container  any   `json:"container"`
	MCPServers []any `json:"mcp_servers"`
	Thread     any   `json:"thread"`
}

type outputConfig struct {
	Format     *format `json:"format"`
	Effort     any     `json:"effort"`
	TaskBudget any     `json:"task_budget"`
}

type format struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

// Parse reads the body of POST /v1/messages. If the conversation is to be compacted, the request
// is the one for its summary, and Encoder.Resumes says whether a reply follows that.
func Parse(body []byte, caller infer.Caller) (*infer.Request, *Encoder, error) {
	c, err := read(body, caller)
	if err != nil {
		return nil, nil, err
	}
	e := &Encoder{
		id:           "msg_" + caller.ID,
		model:        replyModel(c.wire.Model, caller),
		streamed:     c.wire.Stream,
		hideThinking: c.wire.Thinking.hidden(),
		members:      c.tools.members,
		edits:        c.editReport(),
	}
	req := c.req
	e.compaction, err = c.dueCompaction()
	if e.compaction != nil {
		req = summaryRequest(c.req, e.compaction.instructions)
	}
	return req, e, err
}

// ParseCount reads the body of POST /v1/messages/count_tokens, which never starts a compaction.
// answer makes the response from the number of tokens in the request's prompt.
func ParseCount(body []byte, caller infer.Caller) (req *infer.Request, answer func(tokens int) any, err error) {
	c, err := read(body, caller)
	if err != nil {
		return nil, nil, err
	}
	return c.req, func(tokens int) any {
		response := object{"input_tokens": tokens}
		if c.wire.ContextManagement != nil {
			response["context_management"] = object{"original_input_tokens": tokens + c.clearedTokens}
		}
		return response
	}, nil
}

// read decodes and converts a body.
func read(body []byte, caller infer.Caller) (*conversation, error) {
	wire := new(request)
	if err := jsonin.Decode(body, wire); err != nil {
		return nil, err
	}
	return wire.convert(body, caller)
}

// convert returns the conversation, with its edits applied. body is for the fields that all APIs share.
func (r *request) convert(body []byte, caller infer.Caller) (*conversation, error) {
	req := &infer.Request{
		CacheSalt: r.CacheSalt,
		Prompt:    infer.Prompt{Field: "messages", Chat: &chat.Request{Kwargs: r.Kwargs}},
	}
	c := &conversation{wire: r, req: req, caller: caller, tools: newToolbox(caller)}
	if err := cmp.Or(r.refuseUnsupported(), r.readParams(req), r.Thinking.apply(req), r.readFormat(req)); err != nil {
		return nil, err
	}
	req.Prompt.Chat.SetEffort(r.OutputConfig.Effort)
	if err := c.tools.declare(r.Tools); err != nil {
		return nil, err
	}
	if err := c.addAll(); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.tools.offer(req, r.ToolChoice), r.Apply(req, body, caller, "thinking")); err != nil {
		return nil, err
	}
	req.Prompt.Chat.Default(chat.EnableThinking, false)
	c.setEffort()
	return c, c.applyEdits()
}

// refuseUnsupported names a field that asks for something which only Anthropic's servers have.
func (r *request) refuseUnsupported() error {
	switch {
	case r.Container != nil:
		return infer.Invalid("container", "is not supported, since this server runs no code")
	case len(r.MCPServers) > 0:
		return infer.Invalid("mcp_servers", "is not supported; connect to them in the client, and list their tools in tools")
	case r.Thread != nil:
		return infer.Invalid("thread", "is not supported; send the whole conversation, which is cached")
	case r.OutputConfig.TaskBudget != nil:
		return infer.Invalid("output_config.task_budget", "is not supported; use max_tokens or thinking.budget_tokens")
	}
	return nil
}

func (r *request) readParams(req *infer.Request) error {
	maxTokens, err := jsonin.Integer("max_tokens", r.MaxTokens, 0)
	req.Params = infer.Params{
		Temperature: r.Temperature,
		TopP:        r.TopP,
		Stop:        r.Stop,
		StopField:   "stop_sequences",
	}
	if maxTokens != nil {
		req.Params.MaxTokens = *maxTokens
		req.Params.NoReply = *maxTokens == 0
	}
	return err
}

func (r *request) readFormat(req *infer.Request) (err error) {
	if f := cmp.Or(r.OutputConfig.Format, r.OutputFormat); f != nil {
		req.Format, err = infer.NewFormat("output_config.format", f.Type, f.Schema, true) // this API has no other kind
	}
	return err
}

// maxModelName is the longest name that a reply repeats, in bytes.
const maxModelName = 256

// replyModel returns the name that the client asked for. When Claude Code resumes a conversation,
// it drops the signed thinking of replies that bear another name, and so would miss the cache.
func replyModel(asked string, caller infer.Caller) string {
	if asked == "" || len(asked) > maxModelName {
		return caller.Model.Name
	}
	return asked
}
