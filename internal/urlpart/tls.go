package urlpart

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// TLS is what a URL says about TLS.
type TLS struct {
	// On starts out true if the scheme asks for TLS.
	On bool

	plain, skipVerify                     bool
	caFile, certFile, keyFile, serverName string
}

// Parameters returns the reader of each TLS parameter, by name.
func (t *TLS) Parameters() map[string]func(string) error {
	return map[string]func(string) error{
		"tls":             t.set,
		"tls_ca":          Text(&t.caFile),
		"tls_cert":        Text(&t.certFile),
		"tls_key":         Text(&t.keyFile),
		"tls_server_name": Text(&t.serverName),
		"skip_verify":     Flag(&t.skipVerify),
	}
}

func (t *TLS) set(value string) error {
	var on bool
	err := Flag(&on)(value)
	t.On, t.plain = t.On || on, !on
	return err
}

// Config is nil for plain connections. Any TLS setting turns TLS on, so
// that none is ever ignored. With no server name, each host is checked as dialled.
func (t *TLS) Config() (*tls.Config, error) {
	wanted := t.On || t.skipVerify || t.caFile+t.certFile+t.keyFile+t.serverName != ""
	switch {
	case !wanted:
		return nil, nil
	case t.plain:
		return nil, errors.New("tls=false contradicts the scheme or another TLS parameter")
	case (t.certFile == "") != (t.keyFile == ""):
		return nil, errors.New("tls_cert and tls_key must be given together")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.serverName, InsecureSkipVerify: t.skipVerify}
	if t.caFile != "" {
		authorities, err := readFile("tls_ca", t.caFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New("the file of tls_ca holds no PEM certificate")
		}
	}
	if t.certFile != "" {
		certificate, certErr := readFile("tls_cert", t.certFile)
		key, keyErr := readFile("tls_key", t.keyFile)
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func readFile(parameter, path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the file of %s: %w", parameter, failure.Err)
	}
	return content, err
}
