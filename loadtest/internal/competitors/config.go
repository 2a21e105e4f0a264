package competitors

import (
	"bytes"
	"embed"
	"errors"
	"os"
	"path/filepath"
	"text/template"
)

// configs are templates, which are filled with configValues.
//
//go:embed configs
var configs embed.FS

// opensslConfig is read by the competitors that end TLS.
const opensslConfig = "openssl.cnf"

type configValues struct {
	Setup
	Port string
	// MaxClients leaves room beyond Clients, and MaxSockets counts the upstream connections too.
	MaxClients, MaxSockets int
}

// writeConfig writes all the files that the competitor reads into dir.
func (k Kind) writeConfig(dir, port string, setup Setup) error {
	const defaultClients, spareClients = 4096, 64
	clients := max(defaultClients, setup.Clients+spareClients)
	values := configValues{Setup: setup, Port: port, MaxClients: clients, MaxSockets: 2 * clients}
	err := errors.Join(values.fill(dir, k.config), values.fill(dir, opensslConfig))
	if err != nil || setup.Certificate == nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "site.pem"), []byte(setup.Certificate.Cert+setup.Certificate.Key), 0o600)
}

func (v configValues) fill(dir, name string) error {
	config, err := template.ParseFS(configs, "configs/"+name)
	if err != nil {
		return err
	}
	var filled bytes.Buffer
	if err := config.Execute(&filled, v); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), filled.Bytes(), 0o600)
}
