package peers

import (
	"sync"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
)

// A store that no request has named for this long has probably left the pool.
const idleTime = 5 * time.Minute

// Clients keeps a client of each store that requests name. It is safe for concurrent use.
type Clients struct {
	options kvstore.Options

	mu    sync.Mutex
	all   map[string]*client
	swept time.Time
}

type client struct {
	*kvstore.Client
	used time.Time
}

// NewClients returns a set whose clients have the credentials in o.
func NewClients(o kvstore.Options) *Clients {
	return &Clients{options: kvstore.Options{Transport: "tcp", Token: o.Token, TLS: o.TLS}, all: map[string]*client{}}
}

// Dial returns the client of a store. It does not block.
func (c *Clients) Dial(address string) (Store, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, found := time.Now(), c.all[address]
	if found == nil {
		dialled, err := kvstore.Dial(address, c.options)
		if err != nil {
			return nil, err
		}
		found = &client{Client: dialled}
		c.all[address] = found
	}
	if found.used = now; now.Sub(c.swept) > idleTime {
		c.swept = now
		for address, old := range c.all {
			if now.Sub(old.used) > idleTime {
				delete(c.all, address)
				go func() { _ = old.Close() }()
			}
		}
	}
	return found.Client, nil
}

// Close closes every client.
func (c *Clients) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, open := range c.all {
		_ = open.Close()
	}
	clear(c.all)
}
