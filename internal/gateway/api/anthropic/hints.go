package anthropic

import (
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file turns cache_control into infer.Keep. Every prompt is cached anyway, so only
// a hint of one hour asks for anything. It covers the whole message that it is in.

// maxHints is as many as Anthropic takes.
const maxHints = 4

type cacheControl struct {
	TTL string `json:"ttl"`
}

// noteHint takes the hint of a block, or of a tool, which may be nil.
func (c *conversation) noteHint(hint *cacheControl, at place) error {
	switch ttl := orZero(hint).TTL; ttl {
	case "", "5m":
	case "1h":
		c.hinted = true
	default:
		return infer.Invalid(at.field("cache_control.ttl"), "must be 5m or 1h, not %.40q", ttl)
	}
	return nil
}

// finishMessage ends the assistant's turn, if one is open, and keeps the messages so far if a hint asked for it.
func (c *conversation) finishMessage() {
	messages := len(c.Messages())
	if c.hinted {
		c.keep(messages)
	}
	c.hinted = false
}

// keep adds a prefix that is no shorter than any before it. Past maxHints it replaces the last, which it covers.
func (c *conversation) keep(messages int) {
	hints := c.req.Keep
	if n := len(hints); n == maxHints || n > 0 && hints[n-1].Messages == messages {
		hints = hints[:n-1]
	}
	c.req.Keep = append(hints, infer.Keep{Messages: messages, For: time.Hour})
}

func (c *conversation) keepTools() error {
	for i := range c.wire.Tools {
		if err := c.noteHint(c.wire.Tools[i].CacheControl, func() string { return fmt.Sprintf("tools[%d]", i) }); err != nil {
			return err
		}
	}
	c.finishMessage()
	return nil
}

// keepWhole takes the request's own hint. That and a hint in the last message cover the whole prompt.
func (c *conversation) keepWhole() error {
	const wholePrompt = -1
	if n := len(c.req.Keep); n > 0 && c.req.Keep[n-1].Messages >= len(c.req.Prompt.Chat.Messages) {
		c.req.Keep[n-1].Messages = wholePrompt
	}
	err := c.noteHint(c.wire.CacheControl, func() string { return "" })
	if c.hinted {
		c.keep(wholePrompt)
	}
	return err
}
