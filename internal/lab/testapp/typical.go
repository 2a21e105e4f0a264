package testapp

import (
	"strings"
	"time"

	"rouse/internal/model/machine"
)

// TypicalMachine returns a new stopped machine of a web app, to fill a cluster with.
func TypicalMachine(app string) machine.Status {
	id := machine.NewID()
	now := time.Now().UTC()
	config := machine.Config{
		Image:    "registry.example.com/" + app + "@sha256:" + strings.Repeat("5", 64),
		Env:      map[string]string{"PRIMARY_REGION": "ams", "LOG_LEVEL": "info"},
		Metadata: map[string]string{machine.MetadataProcessGroup: "app"},
		Services: []machine.Service{{InternalPort: 8080, Autostop: machine.AutostopStop, Ports: []machine.Port{
			{Port: machine.PortHTTP, Handlers: []string{"http"}}, {Port: machine.PortHTTPS, Handlers: []string{"tls", "http"}},
		}}},
	}
	return machine.Status{State: machine.Stopped, Since: now, Spec: &machine.Spec{
		ID:        id,
		Name:      id,
		App:       app,
		Version:   machine.NewVersion(),
		Region:    "ams",
		Config:    config,
		CreatedAt: now,
		UpdatedAt: now,
		Driver:    machine.Container,
	}}
}
