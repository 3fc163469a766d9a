package gateway

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/transport"
)

// ReadTenants reads a file whose lines are a tenant and one of its keys, and returns
// the tenant of each key. Its errors never quote the file.
func ReadTenants(path string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tenants, lines := map[string]string{}, map[string]int{}
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if len(fields) != 2 || !utf8.ValidString(line) {
			return nil, fmt.Errorf("line %d must be a tenant, a space and a key, in UTF-8", i+1)
		}
		tenant, key := fields[0], fields[1]
		switch other, twice := tenants[key]; {
		case len(tenant) > transport.MaxTenantBytes || tenant == "-" || strings.ContainsAny(tenant, "*=:,") || strings.ContainsFunc(tenant, unicode.IsControl):
			return nil, fmt.Errorf("line %d: a tenant's name has at most %d bytes, and none of * = : , and is not -", i+1, transport.MaxTenantBytes)
		case twice && other != tenant:
			return nil, fmt.Errorf("lines %d and %d give one key to two tenants", lines[key], i+1)
		}
		tenants[key], lines[key] = tenant, i+1
	}
	if len(tenants) == 0 { // which would let everyone in
		return nil, errors.New("it has no keys")
	}
	return tenants, nil
}

// access is who may use a route.
type access int

const (
	tenants   access = iota
	admins           // who inspect
	operators        // who change
	anyone
)

// holder is what a key allows.
type holder struct {
	tenant string
	may    [anyone]bool
}

// keyring finds keys by their digests, so that the time taken tells nothing of them.
type keyring struct {
	holders map[[sha256.Size]byte]holder
	// keyless is what a request may do with no key, or a wrong one.
	keyless holder
}

// newKeyring lets APIKey inspect too, unless there is an admin key.
func newKeyring(c Config) keyring {
	k := keyring{holders: map[[sha256.Size]byte]holder{}}
	open := c.APIKey == "" && len(c.Tenants) == 0
	k.keyless.may = [anyone]bool{tenants: open, admins: open && c.AdminKey == "", operators: open && c.AdminKey == ""}
	grant := func(key, tenant string, to access) {
		if digest := sha256.Sum256([]byte(key)); key != "" {
			h := k.holders[digest]
			if h.may[to] = true; to == tenants {
				h.tenant = tenant
			}
			k.holders[digest] = h
		}
	}
	grant(c.APIKey, "", tenants)
	for key, tenant := range c.Tenants {
		grant(key, tenant, tenants)
	}
	grant(cmp.Or(c.AdminKey, c.APIKey), "", admins)
	grant(c.AdminKey, "", operators)
	return k
}

// admit returns the tenant of a request that may use a route.
func (k keyring) admit(req *http.Request, needs access) (tenant string, err error) {
	if needs == anyone || k.keyless.may[needs] {
		return "", nil
	}
	keys, known := []string{req.Header.Get("X-Api-Key")}, false
	if scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		keys = []string{strings.TrimSpace(token), keys[0]}
	}
	for _, key := range keys {
		h, ok := k.holders[sha256.Sum256([]byte(key))]
		if known = known || ok; h.may[needs] {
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
