package chat

// Caches is what templates remember between requests: tokenised text, replies and dates.
// Templates that share it stay within the limits of one, and a busy one may use all the room.
// The zero value has no template.
type Caches struct {
	first   *Template
	replies *replyCache
	dates   *dates
}

// Add makes a template share the caches. It must not be in use yet. A nil Template is ignored.
func (c *Caches) Add(t *Template) {
	if t == nil {
		return
	}
	if c.first == nil {
		c.first = t
	} else {
		t.guard.ShareCache(c.first.guard)
	}
	switch {
	case t.replies == nil:
	case c.replies == nil:
		c.replies = t.replies.replyCache
	default:
		t.replies.replyCache = c.replies
	}
	switch {
	case t.dates == nil:
	case c.dates == nil:
		c.dates = t.dates
	default:
		t.dates = c.dates
	}
}

// Bytes is the memory that recent prompts and replies take.
func (c *Caches) Bytes() (bytes int) {
	if c.first != nil {
		bytes += c.first.guard.CachedBytes()
	}
	if c.replies != nil {
		bytes += c.replies.byPlace.Size()
	}
	return bytes
}
