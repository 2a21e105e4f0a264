package telemetry

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"rouse/internal/base/pemfile"
)

// These are variables and not flags, since every user of the server can read a command line.
const (
	LogsHeadersVariable   = "ROUSE_SHIP_LOGS_HEADERS"
	TracesHeadersVariable = "ROUSE_SHIP_TRACES_HEADERS"
)

const (
	syslogUDP = "syslog+udp"
	syslogTCP = "syslog+tcp"
	syslogTLS = "syslog+tls"
)

// syslogPorts has the default port of each scheme.
var syslogPorts = map[string]string{syslogUDP: "514", syslogTCP: "514", syslogTLS: "6514"}

// Config is a node's settings as the operator wrote them. The zero value turns everything off.
type Config struct {
	// AccessLog is a path, or "-" for standard output.
	AccessLog          string
	LogsURL, TracesURL string
	// LogsHeaders and TracesHeaders are NAME=VALUE pairs with commas between them, as in OTEL_EXPORTER_OTLP_HEADERS.
	LogsHeaders, TracesHeaders string
	// CAFile, CertFile and KeyFile are PEM files for the receivers that have TLS.
	CAFile, CertFile, KeyFile string
}

// receiver is where lines or spans go.
type receiver struct {
	url    *url.URL
	header http.Header
	tls    *tls.Config
}

func (r *receiver) isOTLP() bool { return r.url.Scheme == "http" || r.url.Scheme == "https" }

func (r *receiver) hasTLS() bool {
	return r != nil && (r.url.Scheme == "https" || r.url.Scheme == syslogTLS)
}

// Validate names each setting that is wrong. It never quotes a URL or a header.
func (c Config) Validate() error {
	_, _, err := c.receivers()
	return err
}

// receivers returns nil for a receiver that is not set.
func (c Config) receivers() (logs, traces *receiver, err error) {
	tlsConfig, tlsErr := c.tlsConfig()
	logs, logsErr := parseReceiver("logs", c.LogsURL, LogsHeadersVariable, c.LogsHeaders, tlsConfig)
	traces, tracesErr := parseReceiver("traces", c.TracesURL, TracesHeadersVariable, c.TracesHeaders, tlsConfig)
	err = errors.Join(tlsErr, logsErr, tracesErr)
	if err == nil && cmp.Or(c.CAFile, c.CertFile) != "" && !logs.hasTLS() && !traces.hasTLS() {
		err = errors.New("--ship-ca-file and --ship-cert need an https:// or syslog+tls:// URL in --ship-logs or --ship-traces")
	}
	return logs, traces, err
}

func (c Config) tlsConfig() (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		config.RootCAs, err = pemfile.Roots(c.CAFile)
	}
	if err != nil {
		return nil, fmt.Errorf("--ship-ca-file: %w", err)
	}
	if (c.CertFile == "") != (c.KeyFile == "") {
		return nil, errors.New("--ship-cert and --ship-key go together")
	}
	if c.CertFile == "" {
		return config, nil
	}
	// The files are read for each connection, so a renewal needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.clientCertificate() }
	if _, err := c.clientCertificate(); err != nil {
		return nil, fmt.Errorf("--ship-cert and --ship-key: %w", err)
	}
	return config, nil
}

func (c Config) clientCertificate() (*tls.Certificate, error) {
	cert, certErr := pemfile.Read(c.CertFile)
	key, keyErr := pemfile.Read(c.KeyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	return &pair, err
}

// parseReceiver reads the settings of one signal, which is "logs" or "traces".
func parseReceiver(signal, address, variable, headers string, tlsConfig *tls.Config) (*receiver, error) {
	if address == "" {
		return nil, nil
	}
	flag := "--ship-" + signal
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" {
		return nil, fmt.Errorf("%s is not a URL with a host: write it like https://collector.example.com:4318", flag)
	}
	if u.User != nil || u.RawQuery != "" {
		return nil, fmt.Errorf("%s cannot have a login or a query: put credentials in %s", flag, variable)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16)
	if err != nil || port == 0 {
		return nil, fmt.Errorf("the port in %s is not from 1 to 65535", flag)
	}
	r := &receiver{url: u, tls: tlsConfig}
	hasPath := strings.Trim(u.Path, "/") != ""
	switch {
	case r.isOTLP():
		if !hasPath {
			u.Path = "/v1/" + signal
		}
		r.header, err = parseHeaders(variable, headers)
		return r, err
	case signal != "logs":
		return nil, fmt.Errorf("%s must begin with http:// or https://", flag)
	case syslogPorts[u.Scheme] == "":
		return nil, fmt.Errorf("%s must begin with http:// or https:// for OTLP, or with syslog+udp://, syslog+tcp:// or syslog+tls://", flag)
	case hasPath || headers != "":
		return nil, fmt.Errorf("%s is a syslog URL, so it can have no path, and %s cannot be set", flag, variable)
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), syslogPorts[u.Scheme]))
	return r, nil
}

func parseHeaders(variable, text string) (http.Header, error) {
	header := http.Header{}
	for i, pair := range strings.Split(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, escaped, found := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !found || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("header %d in %s is not NAME=VALUE: put commas between headers, and in a value write %%2C for a comma and %%25 for a percent sign", i+1, variable)
		}
		header.Add(name, value)
	}
	return header, nil
}
