package gateway

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

// Keys are a gateway's keys and its tenants' terms, which files may change while it runs.
// A request's key is checked once, when it arrives, so a change ends no request.
//
// A file without keys is refused, so a route that has needed a key always will.
type Keys struct {
	apiKey, adminKey string
	ring             atomic.Pointer[keyring]
	// limiter outlives each keyring, with what tenants have spent.
	limiter *ratelimit.Limiter

	// mu guards the content of the two files, each of which is taken or refused by itself.
	mu         sync.Mutex
	tenantFile TenantFile
	adminFile  []string
}

// NewKeys returns the keys that Config describes in APIKey, AdminKey and Tenants.
func NewKeys(apiKey, adminKey string, tenants map[string]string) *Keys {
	k := &Keys{apiKey: apiKey, adminKey: adminKey, limiter: ratelimit.New()}
	k.use(TenantFile{Keys: tenants}, nil)
	return k
}

// TenantFile returns the file at path as the source of the tenants.
func (k *Keys) TenantFile(path string) reload.Files {
	return reload.Files{Name: "the tenants' keys", Paths: []string{path}, InUse: k.logWarnings, Apply: func(contents [][]byte) error {
		file, err := ParseTenants(contents[0])
		if err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.change(file, k.adminFile)
	}}
}

// AdminFile returns the file at path as a source of admin keys.
func (k *Keys) AdminFile(path string) reload.Files {
	return reload.Files{Name: "the admin keys", Paths: []string{path}, Apply: func(contents [][]byte) error {
		keys, err := setting.ParseKeys(contents[0])
		if err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.change(k.tenantFile, keys)
	}}
}

// change is use, unless the files do not go together. The caller holds k.mu.
func (k *Keys) change(tenantFile TenantFile, adminFile []string) error {
	for _, key := range append([]string{k.apiKey, k.adminKey}, adminFile...) {
		if tenant, ok := tenantFile.Keys[key]; ok {
			return fmt.Errorf("the tenant %s has the --api-key or an admin key, which would let it manage the cache", tenant)
		}
	}
	k.use(tenantFile, adminFile)
	return nil
}

func (k *Keys) use(tenantFile TenantFile, adminFile []string) {
	k.tenantFile = tenantFile
	k.adminFile = adminFile
	adminKeys := adminFile
	if k.adminKey != "" {
		adminKeys = slices.Concat(adminFile, []string{k.adminKey})
	}
	ring := newKeyring(k.apiKey, adminKeys, tenantFile)
	limits := map[string]ratelimit.Limits{}
	for tenant, terms := range ring.terms {
		limits[tenant] = terms.Limits
	}
	k.limiter.Set(limits) // first, so that a new tenant's first request has its limits
	k.ring.Store(ring)
}

// warnings are about settings for a tenant without a key. Such a file is not
// refused, since that would keep the keys of a tenant that has been taken out of it.
func (k *Keys) warnings() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	lines := k.tenantFile.strayLines(k.current().terms)
	if len(lines) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("line %d of --api-key-file has settings for a tenant that has no key", lines[0])}
}

// warnings lists what an operator should mend: in the pool, and in this gateway's files.
func (s *server) warnings() []string {
	return append(s.Pool.Warnings(), slices.Concat(reload.Warnings(), s.keys.warnings())...)
}

func (k *Keys) logWarnings() {
	for _, warning := range k.warnings() {
		slog.Warn(warning)
	}
}

func (k *Keys) current() *keyring { return k.ring.Load() }

// admit returns the tenant of a request that may use a route.
func (k *Keys) admit(req *http.Request, needs access) (tenant string, err error) {
	return k.current().admit(req, needs)
}

// open reports whether clients need no key.
func (k *Keys) open() bool { return k.current().keyless.may[tenants] }

// weight is zero, which counts as 1, for a tenant that has no key. It is also zero in place
// of 1 for the only tenant, which tells queues that they need keep nothing back for others.
func (k *Keys) weight(tenant string) float64 {
	terms := k.current().terms
	if len(terms) == 1 && terms[tenant].Weight == 1 {
		return 0
	}
	return terms[tenant].Weight
}
