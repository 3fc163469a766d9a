package link

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
)

// pemFile is a file of certificates or a key, with its path for messages.
type pemFile struct {
	path    string
	content []byte
}

func pemFiles(paths []string, contents [][]byte) []pemFile {
	files := make([]pemFile, len(paths))
	for i, path := range paths {
		// Files that were joined may have a byte order mark each.
		files[i] = pemFile{path, bytes.ReplaceAll(contents[i], []byte("\ufeff"), nil)}
	}
	return files
}

// certificates refuses a file with a block that is cut off. The standard library
// would skip that block, and so take the first half of a chain for the whole.
func (f pemFile) certificates() ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	blocks := 0
	for block, rest := pem.Decode(f.content); block != nil; block, rest = pem.Decode(rest) {
		blocks++
		if block.Type != "CERTIFICATE" {
			continue
		}
		// As in the standard library's pools, one that Go cannot parse does not spoil a bundle.
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	if blocks < bytes.Count(slices.Concat([]byte("\n"), f.content), []byte("\n-----BEGIN")) {
		return nil, fmt.Errorf("%s has a PEM block that is cut off or damaged", f.path)
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("%s has no certificate in PEM", f.path)
	}
	return certificates, nil
}

func (f pemFile) authorities() (*x509.CertPool, error) {
	certificates, err := f.certificates()
	return poolOf(certificates), err
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// keyPair returns a certificate with its key, and its chain, which starts with itself.
func keyPair(cert, key pemFile) (*tls.Certificate, []*x509.Certificate, error) {
	chain, err := cert.certificates()
	if err != nil {
		return nil, nil, err
	}
	pair, err := tls.X509KeyPair(cert.content, key.content)
	if err != nil {
		return nil, nil, fmt.Errorf("%s and %s: %w", cert.path, key.path, err)
	}
	return &pair, chain, nil
}
