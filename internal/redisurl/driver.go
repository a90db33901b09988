package redisurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"github.com/redis/go-redis/v9"
)

// driver is what a URL says about connections.
type driver struct {
	username, password                 string
	sentinelUsername, sentinelPassword string
	master                             string
	database                           *int
	passed                             url.Values // for go-redis to read

	tls, plain, skipVerify                bool
	caFile, certFile, keyFile, serverName string
}

// driverURL is a URL with only a query, for go-redis's parsers. Nothing dials its host.
func driverURL(query url.Values) string { return "redis://unused.invalid?" + query.Encode() }

// isDriverParameter reports whether go-redis knows name both for a single
// server and for kind. That leaves out those that would send commands to replicas.
func isDriverParameter(name string, kind Kind) bool {
	probe := driverURL(url.Values{name: {""}})
	_, err := redis.ParseURL(probe)
	switch {
	case err != nil:
	case kind == Sentinel:
		_, err = redis.ParseFailoverURL(probe)
	case kind == Cluster:
		_, err = redis.ParseClusterURL(probe)
	}
	return err == nil
}

func (d *driver) pass(name, value string) error {
	if _, err := redis.ParseURL(driverURL(url.Values{name: {value}})); err != nil {
		return errors.New("go-redis does not accept its value")
	}
	if d.passed == nil {
		d.passed = url.Values{}
	}
	d.passed.Set(name, value)
	return nil
}

func (d *driver) setTLS(value string) error {
	var on bool
	err := flag(&on)(value)
	d.tls, d.plain = d.tls || on, !on
	return err
}

func (d *driver) connector(kind Kind) (func(addrs []string) redis.UniversalClient, error) {
	security, err := d.tlsConfig()
	if err != nil {
		return nil, err
	}
	database := 0
	if d.database != nil {
		database = *d.database
	}
	settings := driverURL(d.passed)
	switch kind {
	case Sentinel:
		parsed, err := redis.ParseFailoverURL(settings)
		return func(addrs []string) redis.UniversalClient {
			o := *parsed
			o.SentinelAddrs, o.MasterName, o.DB, o.TLSConfig = addrs, d.master, database, security
			o.Username, o.Password = d.username, d.password
			o.SentinelUsername, o.SentinelPassword = d.sentinelUsername, d.sentinelPassword
			return redis.NewFailoverClient(&o)
		}, err
	case Cluster:
		parsed, err := redis.ParseClusterURL(settings)
		return func(addrs []string) redis.UniversalClient {
			o := *parsed
			o.Addrs, o.Username, o.Password, o.TLSConfig = addrs, d.username, d.password, security
			return redis.NewClusterClient(&o)
		}, err
	default:
		parsed, err := redis.ParseURL(settings)
		return func(addrs []string) redis.UniversalClient {
			o := *parsed
			o.Addr, o.Username, o.Password, o.DB, o.TLSConfig = addrs[0], d.username, d.password, database, security
			return redis.NewClient(&o)
		}, err
	}
}

// tlsConfig is nil for plain connections. Any TLS setting turns TLS on, so
// that none is ever ignored. With no server name, each host is checked as dialled.
func (d *driver) tlsConfig() (*tls.Config, error) {
	wanted := d.tls || d.skipVerify || d.caFile+d.certFile+d.keyFile+d.serverName != ""
	switch {
	case !wanted:
		return nil, nil
	case d.plain:
		return nil, errors.New("tls=false contradicts the scheme or another TLS parameter")
	case (d.certFile == "") != (d.keyFile == ""):
		return nil, errors.New("tls_cert and tls_key must be given together")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: d.serverName, InsecureSkipVerify: d.skipVerify}
	if d.caFile != "" {
		authorities, err := readFile("tls_ca", d.caFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New("the file of tls_ca holds no PEM certificate")
		}
	}
	if d.certFile != "" {
		certificate, certErr := readFile("tls_cert", d.certFile)
		key, keyErr := readFile("tls_key", d.keyFile)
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
