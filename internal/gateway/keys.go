package gateway

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// access is who may use a route.
type access int

const (
	tenants   access = iota // clients of the APIs
	admins                  // may inspect the pool
	operators               // may change the pool
	anyone
)

// permissions is what one key allows.
type permissions struct {
	tenant string
	may    [anyone]bool
}

// keyring is the keys at one time. It never changes.
type keyring struct {
	// byDigest finds keys by their digests, so that a lookup's timing reveals nothing about a key.
	byDigest map[[sha256.Size]byte]permissions
	// keyless is what a request may do with no key, or a wrong one.
	keyless permissions
	// terms has each tenant that has a key.
	terms map[string]Terms
	// inspectorsGenerate says that whoever may inspect may also generate as the tenant without a name.
	inspectorsGenerate bool
}

// newKeyring lets apiKey, which may be empty, inspect too, unless there is an admin key.
func newKeyring(apiKey string, adminKeys []string, file TenantFile) *keyring {
	open := apiKey == "" && len(file.Keys) == 0
	unguarded := open && len(adminKeys) == 0
	k := &keyring{
		byDigest:           map[[sha256.Size]byte]permissions{},
		keyless:            permissions{may: [anyone]bool{tenants: open, admins: unguarded, operators: unguarded}},
		terms:              map[string]Terms{},
		inspectorsGenerate: open || !slices.ContainsFunc(adminKeys, func(key string) bool { return key != apiKey }),
	}
	grant := func(key, tenant string, to access) {
		if key == "" {
			return
		}
		digest := sha256.Sum256([]byte(key))
		h := k.byDigest[digest]
		h.may[to] = true
		if to == tenants {
			h.tenant = tenant
			k.terms[tenant] = file.Terms(tenant)
		}
		k.byDigest[digest] = h
	}
	grant(apiKey, "", tenants)
	for key, tenant := range file.Keys {
		grant(key, tenant, tenants)
	}
	if len(adminKeys) == 0 {
		grant(apiKey, "", admins)
	}
	for _, key := range adminKeys {
		grant(key, "", admins)
		grant(key, "", operators)
	}
	return k
}

// admit returns the tenant of a request that may use a route.
func (k *keyring) admit(req *http.Request, needs access) (tenant string, err error) {
	if needs == anyone || k.keyless.may[needs] {
		return "", nil
	}
	keys := []string{req.Header.Get("X-Api-Key")}
	known := false
	if scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		keys = []string{token, keys[0]}
	}
	for _, key := range keys {
		// A client that reads the same env file sends the same quotes.
		h, ok := k.byDigest[sha256.Sum256([]byte(setting.Clean(key)))]
		known = known || ok
		if h.may[needs] {
			return h.tenant, nil
		}
	}
	if known {
		want := "the gateway's --admin-api-key"
		if needs == tenants {
			want = "a client's key"
		}
		return "", &infer.Error{Status: http.StatusForbidden, Code: "permission_denied", Message: "this route needs " + want}
	}
	return "", &infer.Error{
		Status: http.StatusUnauthorized, Code: "invalid_api_key",
		Message: "the API key is missing or wrong; send it as a bearer token or in x-api-key",
	}
}
