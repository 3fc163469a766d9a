package member

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/discover"
	"github.com/terrace-kv/terrace/internal/cluster/link"
)

// Cluster says how a pool's processes find and trust each other. Each field is the flag
// of the same name, with "cluster-" before the first four.
type Cluster struct {
	Token string
	// CA, Cert and Key are the PEM files of mutual TLS.
	CA, Cert, Key string

	Etcd       []string
	EtcdPrefix string
	// EtcdUser is NAME:PASSWORD.
	EtcdUser                  string
	EtcdCA, EtcdCert, EtcdKey string
}

// Load checks the settings and reads their files, which it then follows until the process exits.
// The Etcd is nil if the pool uses none.
func (c Cluster) Load() (link.Credentials, *discover.Etcd, error) {
	credentials, err := c.credentials()
	if err != nil || len(c.Etcd) == 0 {
		return credentials, nil, err
	}
	etcd, err := c.etcd()
	return credentials, etcd, err
}

func (c Cluster) credentials() (link.Credentials, error) {
	// A secret from a file tends to end in a newline, which no header can hold.
	token := strings.TrimSpace(c.Token)
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return link.Credentials{}, errors.New("--cluster-token must be printable ASCII without spaces")
	}
	if c.CA == "" && c.Cert == "" && c.Key == "" {
		return link.Credentials{Token: token}, nil
	}
	if c.CA == "" || c.Cert == "" || c.Key == "" {
		return link.Credentials{}, errors.New("--cluster-ca, --cluster-cert and --cluster-key go together")
	}
	config, err := link.MutualTLS(context.Background(), c.CA, c.Cert, c.Key)
	if err != nil {
		return link.Credentials{}, fmt.Errorf("mutual TLS: %w", err)
	}
	return link.Credentials{Token: token, TLS: config}, nil
}

func (c Cluster) etcd() (e *discover.Etcd, err error) {
	e = &discover.Etcd{Prefix: c.EtcdPrefix}
	if user := strings.TrimSpace(c.EtcdUser); user != "" {
		e.User, e.Password, _ = strings.Cut(user, ":")
		if e.User == "" || e.Password == "" {
			return nil, errors.New("--etcd-user must be NAME:PASSWORD")
		}
	}
	schemes := map[string]bool{}
	for _, endpoint := range c.Etcd {
		endpoint = strings.TrimSpace(endpoint)
		if !strings.Contains(endpoint, "://") {
			endpoint = "http://" + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
			return nil, errors.New("each --etcd must be http://HOST:PORT or https://HOST:PORT")
		}
		e.Endpoints = append(e.Endpoints, u.Scheme+"://"+u.Host)
		schemes[u.Scheme] = true
	}
	switch {
	case schemes["http"] && (schemes["https"] || c.EtcdCA+c.EtcdCert+c.EtcdKey != ""):
		return nil, errors.New("every --etcd must be https if one is, or with --etcd-ca or --etcd-cert")
	case (c.EtcdCert == "") != (c.EtcdKey == ""):
		return nil, errors.New("--etcd-cert and --etcd-key go together")
	case schemes["https"]:
		e.TLS, err = link.EtcdTLS(context.Background(), c.EtcdCA, c.EtcdCert, c.EtcdKey)
		if err != nil {
			return nil, fmt.Errorf("--etcd-ca, --etcd-cert or --etcd-key: %w", err)
		}
	}
	return e, nil
}
