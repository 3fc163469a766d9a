package gateway

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/transfer/wire"
)

// In the key file, settings for these two names are for every tenant, and for the tenant without a name.
const everyTenant, unnamedTenant = "*", "-"

// TenantFile is the content of --api-key-file.
type TenantFile struct {
	// Keys maps each key to its tenant.
	Keys map[string]string
	// settings has what the file says of each name in its first column.
	settings map[string]*tenantSettings
}

// ParseTenants reads a file whose lines are a tenant, and then one of its keys, settings or both.
// It skips headings. Its errors never quote the file, since any part of it may be a key.
func ParseTenants(text []byte) (TenantFile, error) {
	p := tenantParser{
		TenantFile: TenantFile{Keys: map[string]string{}, settings: map[string]*tenantSettings{}},
		keyLines:   map[string]int{},
	}
	for number, fields := range setting.KeyFileLines(text) {
		if err := p.addLine(number, fields); err != nil {
			return TenantFile{}, err
		}
	}
	if len(p.Keys) == 0 { // which would let everyone in
		return TenantFile{}, setting.ErrNoKeys
	}
	return p.TenantFile, nil
}

type tenantParser struct {
	TenantFile
	keyLines map[string]int
}

func (p tenantParser) addLine(number int, fields []string) error {
	malformed := fmt.Errorf("line %d must be a tenant, a space and a key, in UTF-8, and then only settings such as weight=2", number)
	if len(fields) < 2 || !utf8.ValidString(strings.Join(fields, " ")) {
		return malformed
	}
	tenant, settings := fields[0], fields[1:]
	hasKey := !isSetting(settings[0])
	if hasKey {
		settings = settings[1:]
	}
	if slices.ContainsFunc(settings, func(field string) bool { return !strings.Contains(field, "=") }) {
		return malformed
	}
	key := setting.Clean(fields[1])
	if hasKey && len(settings) == 0 && setting.IsColumnTitle(key) && setting.IsColumnTitle(tenant) {
		return nil
	}
	standsForOthers := !hasKey && (tenant == everyTenant || tenant == unnamedTenant)
	if !standsForOthers && !isTenantName(tenant) {
		return fmt.Errorf("line %d: a tenant's name has at most %d bytes, and none of * = : , and is not -", number, wire.MaxTenantBytes)
	}
	if hasKey {
		if err := p.addKey(number, tenant, key); err != nil {
			return err
		}
	}
	for _, field := range settings {
		if p.settings[tenant] == nil {
			p.settings[tenant] = &tenantSettings{firstLine: number}
		}
		if err := p.settings[tenant].add(number, field); err != nil {
			return err
		}
	}
	return nil
}

func isTenantName(name string) bool {
	return len(name) <= wire.MaxTenantBytes && name != unnamedTenant &&
		!strings.ContainsAny(name, "*=:,") && !strings.ContainsFunc(name, unicode.IsControl)
}

func (p tenantParser) addKey(number int, tenant, key string) error {
	if setting.IsColumnTitle(key) {
		return fmt.Errorf("line %d looks like a heading, and anyone could guess its key; start it with #, or give it a real key", number)
	}
	if other, twice := p.Keys[key]; twice && other != tenant {
		return fmt.Errorf("lines %d and %d give one key to two tenants", p.keyLines[key], number)
	}
	p.Keys[key] = tenant
	p.keyLines[key] = number
	return nil
}
