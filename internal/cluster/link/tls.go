package link

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/reload"
)

// Each configuration here follows its files. A handshake uses their last good content,
// and a connection that is open is left alone.

// MutualTLS returns a configuration under which a process is a member if the CA
// signed its certificate. Names are not compared, since members come and go at
// addresses that no certificate could list.
func MutualTLS(ctx context.Context, caFile, certFile, keyFile string) (*tls.Config, error) {
	var server atomic.Pointer[tls.Config]
	paths := []string{caFile, certFile, keyFile}
	apply := func(contents [][]byte) error {
		files := pemFiles(paths, contents)
		config, err := memberServer(files[0], files[1], files[2])
		if err == nil {
			server.Store(config)
		}
		return err
	}
	if err := (reload.Files{Name: "the cluster's certificates", Paths: paths, Apply: apply}).Watch(ctx); err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return server.Load(), nil },

		// Only a client uses the rest.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &server.Load().Certificates[0], nil
		},
		InsecureSkipVerify: true, // which leaves the server's chain to VerifyConnection
		VerifyConnection: func(s tls.ConnectionState) error {
			return verify(s.PeerCertificates, server.Load().ClientCAs, x509.ExtKeyUsageServerAuth)
		},
	}, nil
}

// memberServer returns the configuration with which a member accepts connections.
func memberServer(ca, cert, key pemFile) (*tls.Config, error) {
	authorities, err := ca.authorities()
	if err != nil {
		return nil, err
	}
	own, chain, err := keyPair(cert, key)
	if err != nil {
		return nil, err
	}
	// This process checks its own certificate, or a mistake in it would show only in other processes' logs.
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err := verify(chain, authorities, usage); err != nil {
			return nil, fmt.Errorf("%s must be signed by %s for both servers and clients: %w", cert.path, ca.path, err)
		}
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*own},
		ClientCAs: authorities, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

// verify checks a chain, which is not empty.
func verify(chain []*x509.Certificate, authorities *x509.CertPool, usage x509.ExtKeyUsage) error {
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: authorities, Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

// ServerTLS returns the configuration of an HTTPS server, and the files behind it.
// The caller must load or watch those before it uses the configuration.
func ServerTLS(certFile, keyFile string) (*tls.Config, reload.Files) {
	var current atomic.Pointer[tls.Certificate]
	paths := []string{certFile, keyFile}
	apply := func(contents [][]byte) error {
		files := pemFiles(paths, contents)
		next, _, err := keyPair(files[0], files[1])
		if err != nil {
			return err
		}
		if old := current.Load(); old != nil && inDate(old.Leaf) && !inDate(next.Leaf) {
			return fmt.Errorf("%s is valid only from %s to %s", certFile, next.Leaf.NotBefore.Format(time.RFC3339), next.Leaf.NotAfter.Format(time.RFC3339))
		}
		current.Store(next)
		return nil
	}
	config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil }}
	return config, reload.Files{Name: "the gateway's certificate", Paths: paths, Apply: apply}
}

func inDate(c *x509.Certificate) bool {
	now := time.Now()
	return !now.Before(c.NotBefore) && !now.After(c.NotAfter)
}

// EtcdTLS returns a function that gives the configuration for each handshake with etcd. Without
// caFile the system's authorities count, and without the other two no certificate is shown.
func EtcdTLS(ctx context.Context, caFile, certFile, keyFile string) (func() *tls.Config, error) {
	var current atomic.Pointer[tls.Config]
	paths := slices.DeleteFunc([]string{caFile, certFile, keyFile}, func(path string) bool { return path == "" })
	apply := func(contents [][]byte) (err error) {
		files := pemFiles(paths, contents)
		config := new(tls.Config)
		if caFile != "" {
			config.RootCAs, err = files[0].authorities()
			if err != nil {
				return err
			}
			files = files[1:]
		}
		if certFile != "" {
			own, _, err := keyPair(files[0], files[1])
			if err != nil {
				return err
			}
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
		}
		current.Store(config)
		return nil
	}
	return current.Load, reload.Files{Name: "the certificates for etcd", Paths: paths, Apply: apply}.Watch(ctx)
}
