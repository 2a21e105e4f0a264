package machine

import (
	"cmp"
	"fmt"
	"net/url"
)

// Metrics is where an app serves its own metrics, in Prometheus's text format.
type Metrics struct {
	// Port is by default the machine's main port.
	Port int    `json:"port,omitempty"`
	Path string `json:"path,omitempty"`
}

// PathOrDefault returns the path to ask for.
func (m *Metrics) PathOrDefault() string { return cmp.Or(m.Path, "/metrics") }

func (m *Metrics) validate() error {
	if m == nil {
		return nil
	}
	path := m.PathOrDefault()
	if _, err := url.ParseRequestURI(path); err != nil || path[0] != '/' {
		return fmt.Errorf("the path of the metrics is %q: write it like /metrics", path)
	}
	return checkRange("the port of the metrics", m.Port, 65535)
}
