package nodepool

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/discover"
)

// source is a DNS name or etcd. While it fails, its last list stands.
type source struct {
	name   string
	listed map[identity]int64 // with its lease, if it has one
	err    error
}

var errAddress = errors.New("expected HOST:PORT, dns:NAME:PORT or unix:PATH")

// splitAddress is net.SplitHostPort, but for addresses that can be dialled.
func splitAddress(address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if _, errPort := strconv.ParseUint(port, 10, 16); err != nil || errPort != nil || strings.Contains(host, "/") {
		return "", "", errAddress
	}
	return host, port, nil
}

// discover adds the static members, and starts following the sources of the others.
func (r *roster) discover() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, seen := r.shared(), map[string]bool{}
	for place, addresses := range [][]string{c.Prefill, c.Decode, c.Stores} {
		for i, address := range addresses {
			role := roles[place]
			address = strings.TrimSpace(address)
			if seen[address] {
				return fmt.Errorf("%s address %q is listed twice", role, address)
			}
			seen[address] = true
			rest, many := strings.CutPrefix(address, "dns:")
			if name, port, err := splitAddress(rest); many && err == nil {
				r.followDNS(role, name, port)
			} else if err := r.join(identity{role, address}, fmt.Sprintf("%s-%d", role, i), true); err != nil {
				return fmt.Errorf("%s address %q: %w", role, address, err)
			}
		}
	}
	if c.Etcd != nil {
		s := r.newSource("etcd")
		r.watchers.Go(func() {
			c.Etcd.Follow(r.ctx, func(members []discover.Member, err error) {
				listed := map[identity]int64{}
				for _, m := range members {
					if slices.Contains(roles, Role(m.Role)) {
						listed[identity{Role(m.Role), m.Address}] = m.Lease
					}
				}
				r.updateListing(s, listed, err)
			})
		})
	}
	return nil
}

func (r *roster) followDNS(role Role, name, port string) {
	s := r.newSource(name)
	r.watchers.Go(func() {
		discover.DNS(r.ctx, cmp.Or[discover.Resolver](r.shared().Resolver, net.DefaultResolver), name, port, func(addresses []string, err error) {
			if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
				err = nil // a name with no addresses is an empty list, not a fault
			}
			listed := map[identity]int64{}
			for _, address := range addresses {
				listed[identity{role, address}] = 0
			}
			r.updateListing(s, listed, err)
		})
	})
}

func (r *roster) newSource(name string) *source {
	r.sources = append(r.sources, &source{name: name})
	return r.sources[len(r.sources)-1]
}

// updateListing records what a source lists now, and adds the members that are new.
func (r *roster) updateListing(s *source, listed map[identity]int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx.Err() != nil:
		return
	case err != nil && s.err == nil:
		slog.Warn("cannot list the pool's members, so keeping those known", "source", s.name, "cause", err)
	case err == nil && s.err != nil:
		slog.Info("listing the pool's members again", "source", s.name)
	}
	s.err = err
	if err != nil {
		return
	}
	if len(listed) == 0 && (s.listed == nil || len(s.listed) > 0) {
		slog.Info("no member is listed", "source", s.name)
	}
	before := s.listed
	s.listed = listed
	for id, lease := range listed {
		if old, was := before[id]; was && old == lease {
			continue
		}
		if at := slices.IndexFunc(r.all, func(m *member) bool { return m.identity == id }); at >= 0 {
			r.all[at].registeredAt = time.Now()
			continue
		}
		if err := r.join(id, fmt.Sprintf("%s@%s", id.role, id.address), false); err != nil {
			slog.Warn("ignoring a member", "source", s.name, "address", id.address, "cause", err)
		}
	}
}

// Warnings says which DNS names, and whether etcd, cannot be read or list nobody.
func (r *roster) Warnings() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	warnings := []string{}
	for _, s := range r.sources {
		if s.err != nil {
			warnings = append(warnings, fmt.Sprintf("%s: %v", s.name, s.err))
		} else if len(s.listed) == 0 {
			warnings = append(warnings, s.name+" lists no member")
		}
	}
	return warnings
}
