// Package testcert makes certificates for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Files are the paths of an authority's certificate, and of a member's and its key.
type Files struct{ CA, Cert, Key string }

// New makes an authority and a member for 127.0.0.1. Without usages, the member may have any.
func New(t testing.TB, usages ...x509.ExtKeyUsage) Files {
	dir := t.TempDir()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	save := func(name, kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			check(err)
			check(os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
			return filepath.Join(dir, name)
		}
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	until := time.Now().Add(24 * time.Hour)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, NotAfter: until, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	member := &x509.Certificate{Subject: pkix.Name{CommonName: "member"}, NotAfter: until, ExtKeyUsage: usages, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	return Files{
		save("ca.pem", "CERTIFICATE")(x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)),
		save("cert.pem", "CERTIFICATE")(x509.CreateCertificate(rand.Reader, member, ca, key.Public(), caKey)),
		save("key.pem", "PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key)),
	}
}

// Authorities returns a pool with the authority's certificate.
func (f Files) Authorities(t testing.TB) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(read(t, f.CA))
	return pool
}

// Replace writes the content of other files over these, one after the other.
func (f Files) Replace(t testing.TB, with Files) {
	for path, from := range map[string]string{f.CA: with.CA, f.Cert: with.Cert, f.Key: with.Key} {
		if err := os.WriteFile(path, read(t, from), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func read(t testing.TB, path string) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}
