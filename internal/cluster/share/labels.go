package share

import "sync"

// The first maxLabels tenants have series of their own. Later ones are summed under otherTenants.
const (
	maxLabels    = 256
	otherTenants = "*"
)

// Labels bounds the values of a metric's tenant label. Its zero value is ready, and it is safe for concurrent use.
type Labels struct {
	mu    sync.Mutex
	given map[string]bool
}

// Of returns a tenant's label.
func (l *Labels) Of(tenant string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.given[tenant] && len(l.given) == maxLabels {
		return otherTenants
	}
	if l.given == nil {
		l.given = map[string]bool{}
	}
	l.given[tenant] = true
	return tenant
}
