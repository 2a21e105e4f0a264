package wakeup

import (
	"context"
	"time"

	"rouse/internal/model/machine"
)

// Endpoint is where a machine takes requests, for one spell of readiness.
type Endpoint struct {
	Machine, Region string
	// VM is set if the machine's own kernel answers a dial, which can take a while.
	VM bool

	config   *machine.Config
	backends []Backend // one for each service
	readyCtx context.Context
	cancel   context.CancelFunc
}

// Backend is one of an endpoint's services.
type Backend struct {
	Addr string
	// H2 is set if it wants HTTP/2.
	H2 bool
	// Silence is how long an exchange may carry no byte; zero if the app has
	// no limit of its own.
	Silence time.Duration
}

func newEndpoint(status *machine.Status) *Endpoint {
	e := &Endpoint{Machine: status.ID, Region: status.Region, VM: status.Driver.IsVM(), config: &status.Config}
	for _, service := range e.config.Services {
		e.backends = append(e.backends, Backend{e.config.AddrOf(service.ListenPort(), status.Addr), service.H2Backend(), service.IdleTimeout()})
	}
	e.readyCtx, e.cancel = context.WithCancel(context.Background())
	return e
}

// Backend returns the service behind a door, or nil.
func (e *Endpoint) Backend(door machine.Ingress) *Backend {
	if service, _ := e.config.ServiceAt(door); service >= 0 {
		return &e.backends[service]
	}
	return nil
}

// OnClose has f called when the spell is over. Connections kept for reuse are
// worthless from then on.
func (e *Endpoint) OnClose(f func()) { context.AfterFunc(e.readyCtx, f) }
