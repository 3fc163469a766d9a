package service

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/member"
	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/gateway"
)

// Security says who may use a gateway. Each field is the flag of the same name.
type Security struct {
	APIKey, AdminAPIKey         string
	APIKeyFile, AdminAPIKeyFile string
	AllowedHosts                []string
	SSLCertfile, SSLKeyfile     string
}

// Validate checks the keys and reads the files.
func (s Security) Validate() error {
	_, errKeys := s.keys(reload.Files.Load)
	_, errTLS := s.tls(reload.Files.Load)
	_, errHosts := link.ParseHosts(s.AllowedHosts)
	if errHosts != nil {
		errHosts = fmt.Errorf("--allowed-hosts: %w", errHosts)
	}
	if strings.ContainsFunc(s.APIKey+s.AdminAPIKey, unicode.IsControl) {
		return errors.New("--api-key and --admin-api-key must each be one line of text, or no client could send them")
	}
	return errors.Join(errKeys, errTLS, errHosts)
}

// HostNames returns --allowed-hosts for a server that listens on l, which host named.
func (s Security) HostNames(host string, l net.Listener) []string {
	switch {
	case s.HasClientKeys():
		return s.AllowedHosts
	case !member.IsLoopback(l) && len(s.AllowedHosts) == 0: // it cannot know its names on the network
		return []string{link.AnyHost}
	case net.ParseIP(host) == nil:
		return append(slices.Clip(s.AllowedHosts), host)
	}
	return s.AllowedHosts
}

// keys reads the key files with read, which may go on to watch them.
func (s Security) keys(read func(reload.Files) error) (*gateway.Keys, error) {
	keys := gateway.NewKeys(s.APIKey, s.AdminAPIKey, nil)
	if s.AdminAPIKeyFile != "" {
		if err := read(keys.AdminFile(s.AdminAPIKeyFile)); err != nil {
			return nil, fmt.Errorf("--admin-api-key-file %s: %w", s.AdminAPIKeyFile, err)
		}
	}
	if s.APIKeyFile != "" {
		if err := read(keys.TenantFile(s.APIKeyFile)); err != nil {
			return nil, fmt.Errorf("--api-key-file %s: %w", s.APIKeyFile, err)
		}
	}
	return keys, nil
}

// HasAdminKeys reports whether the pool's management has keys of its own.
func (s Security) HasAdminKeys() bool { return s.AdminAPIKey != "" || s.AdminAPIKeyFile != "" }

// HasClientKeys reports whether a client needs a key to generate.
func (s Security) HasClientKeys() bool { return s.APIKey != "" || s.APIKeyFile != "" }

// Listen binds the API's port. It refuses to open the API to the network without client keys.
func (s Security) Listen(listen member.Listen, port uint16) (net.Listener, error) {
	if s.HasClientKeys() {
		return listen.Main(port, "")
	}
	return listen.Main(port, "--api-key or --api-key-file")
}

// Scheme is http or https.
func (s Security) Scheme() string {
	if s.SSLCertfile != "" {
		return "https"
	}
	return "http"
}

// tls returns nil for plain HTTP. It reads the files with read, which may go on to watch them.
func (s Security) tls(read func(reload.Files) error) (*tls.Config, error) {
	switch {
	case s.SSLCertfile == "" && s.SSLKeyfile == "":
		return nil, nil
	case s.SSLCertfile == "" || s.SSLKeyfile == "":
		return nil, errors.New("--ssl-certfile and --ssl-keyfile go together")
	}
	config, files := link.ServerTLS(s.SSLCertfile, s.SSLKeyfile)
	if err := read(files); err != nil {
		return nil, fmt.Errorf("--ssl-certfile and --ssl-keyfile: %w", err)
	}
	return config, nil
}
