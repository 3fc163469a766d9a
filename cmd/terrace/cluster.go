package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/terrace-kv/terrace/internal/discover"
	"github.com/terrace-kv/terrace/internal/link"
)

// clusterFlags say how a pool's processes find and trust each other.
type clusterFlags struct {
	ClusterToken string   `placeholder:"TOKEN" help:"A secret that the pool's processes share, and ask of each other."`
	ClusterCA    homePath `name:"cluster-ca" placeholder:"FILE" help:"For mutual TLS between them: the authority, in PEM, that signs members."`
	ClusterCert  homePath `placeholder:"FILE" help:"This process's certificate."`
	ClusterKey   homePath `placeholder:"FILE" help:"Its private key."`
	Etcd         []string `placeholder:"URL" help:"An etcd cluster, in which stores and nodes register and gateways find them."`
	EtcdPrefix   string   `default:"/terrace" help:"The pool's keys in etcd start with this."`
	EtcdUser     string   `placeholder:"NAME:PASSWORD" help:"The user in etcd."`
}

// load returns a nil Etcd if the pool uses none.
func (f clusterFlags) load() (c link.Credentials, etcd *discover.Etcd, err error) {
	// A secret from a file tends to end in a newline, which no header can hold.
	c.Token = strings.TrimSpace(f.ClusterToken)
	if strings.ContainsFunc(c.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return c, nil, errors.New("--cluster-token must be printable ASCII without spaces")
	}
	if files := string(f.ClusterCA + f.ClusterCert + f.ClusterKey); files != "" {
		if f.ClusterCA == "" || f.ClusterCert == "" || f.ClusterKey == "" {
			return c, nil, errors.New("--cluster-ca, --cluster-cert and --cluster-key go together")
		}
		if c.TLS, err = link.MutualTLS(string(f.ClusterCA), string(f.ClusterCert), string(f.ClusterKey)); err != nil {
			return c, nil, fmt.Errorf("mutual TLS: %w", err)
		}
	}
	if len(f.Etcd) == 0 {
		return c, nil, nil
	}
	etcd = &discover.Etcd{Prefix: f.EtcdPrefix}
	if user := strings.TrimSpace(f.EtcdUser); user != "" {
		if etcd.User, etcd.Password, _ = strings.Cut(user, ":"); etcd.User == "" || etcd.Password == "" {
			return c, nil, errors.New("--etcd-user must be NAME:PASSWORD")
		}
	}
	for _, endpoint := range f.Etcd {
		if endpoint = strings.TrimSpace(endpoint); !strings.Contains(endpoint, "://") {
			endpoint = "http://" + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
			return c, nil, errors.New("each --etcd must be http://HOST:PORT or https://HOST:PORT")
		}
		if etcd.Endpoints = append(etcd.Endpoints, u.Scheme+"://"+u.Host); u.Scheme == "https" {
			etcd.TLS = new(tls.Config)
			if c.TLS != nil {
				etcd.TLS.RootCAs, etcd.TLS.Certificates = c.TLS.RootCAs, c.TLS.Certificates
			}
		}
	}
	return c, etcd, nil
}
