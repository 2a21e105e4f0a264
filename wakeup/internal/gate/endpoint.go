package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"rouse/internal/model/machine"
)

// Endpoint is where a ready machine takes requests. It closes when the machine sleeps or
// fails a check, and the machine gets a new endpoint when it is ready again.
type Endpoint struct {
	Machine, Region string
	// VM is set if the machine's own kernel answers a dial, which can take a while.
	VM bool

	config   *machine.Config
	backends []Backend // one for each service
	// addr is that of the main port, and bootedAt when the run first became ready, plus its time in suspension.
	addr     string
	bootedAt time.Time
	// stackBackends has a *Backend for each port that the machine's stack has connected to.
	stackBackends sync.Map
	readyCtx      context.Context
	cancel        context.CancelFunc
}

// Backend is the address of one of a machine's services.
type Backend struct {
	Addr string
	// H2 is set if the service is to be sent HTTP/2.
	H2 bool
	// Database is the protocol of a service that is a database, or empty.
	Database machine.Database
	// Silence is the service's idle timeout: how long a request may carry no byte either
	// way. It is zero if the app leaves that to the node.
	Silence time.Duration
}

func newEndpoint(status *machine.Status, bootedAt time.Time) *Endpoint {
	e := &Endpoint{Machine: status.ID, Region: status.Region, VM: status.Driver.IsVM(), config: &status.Config, addr: status.Addr, bootedAt: bootedAt}
	for _, service := range e.config.Services {
		e.backends = append(e.backends, Backend{
			Addr:     e.config.AddrOf(service.ListenPort(), status.Addr),
			H2:       service.H2Backend(),
			Database: service.Database(),
			Silence:  service.IdleTimeout(),
		})
	}
	e.readyCtx, e.cancel = context.WithCancel(context.Background())
	return e
}

// Backend returns the service that answers at an ingress, or nil.
func (e *Endpoint) Backend(ingress machine.Ingress) *Backend {
	if ingress.FromStack && e.config.Stack != nil {
		fresh := &Backend{Addr: e.config.AddrOf(ingress.Port, e.addr), Database: machine.DatabaseAt(ingress.Port)}
		backend, _ := e.stackBackends.LoadOrStore(ingress.Port, fresh)
		return backend.(*Backend)
	}
	if service, _ := e.config.ServiceAt(ingress); service >= 0 {
		return &e.backends[service]
	}
	return nil
}

// BackendLike returns the machine's service that stands for one of another release, or nil. A deploy
// may move a public port, and the service is the same as long as its internal port and its kind are.
func (e *Endpoint) BackendLike(other *machine.Service, raw bool) *Backend {
	for i, service := range e.config.Services {
		sameKind := slices.ContainsFunc(service.Ports, func(p machine.Port) bool { return p.Raw() == raw }) || len(service.Ports) == 0 && !raw
		if sameKind && service.ListenPort() == other.ListenPort() {
			return &e.backends[i]
		}
	}
	return nil
}

// MayStillOpenPorts reports whether the machine has run for less than its budget since it booted. A service
// of a stack declares no ports, so it may count as ready, and even be suspended, before it listens.
func (e *Endpoint) MayStillOpenPorts() bool {
	return time.Since(e.bootedAt) < e.config.Wake.WithDefaults().Budget.Std()
}

// OnClose has f called when the endpoint closes. Pooled connections to it are of no use
// from then on.
func (e *Endpoint) OnClose(f func()) { context.AfterFunc(e.readyCtx, f) }
