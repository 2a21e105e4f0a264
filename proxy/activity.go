package proxy

import (
	"sync"
	"time"

	"rouse/proxy/internal/socket"
)

// activity is what a connection is doing, for the goroutines that shed load or shut the proxy down.
type activity struct {
	mu sync.Mutex // guards the rest, and each exchange's openRequest
	// client is whom the connection counts against. It is empty behind a trusted proxy.
	client string
	// first is the head of a list of the exchanges that have a request.
	first *exchange
	// idleSince and lastApp are from the end of the last request, or from the accept.
	idleSince socket.Instant
	lastApp   string
}

// openRequest is an exchange's entry in its connection's activity.
type openRequest struct {
	previous, next *exchange
	began          socket.Instant
	appName        string
}

func (a *activity) setClient(client string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.client = client
}

func (a *activity) begin(x *exchange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	x.open = openRequest{next: a.first, began: x.arrived}
	if a.first != nil {
		a.first.open.previous = x
	}
	a.first = x
}

func (a *activity) setApp(x *exchange, app string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	x.open.appName = app
}

func (a *activity) end(x *exchange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if x.open.next != nil {
		x.open.next.open.previous = x.open.previous
	}
	if x.open.previous != nil {
		x.open.previous.open.next = x.open.next
	} else {
		a.first = x.open.next
	}
	a.idleSince = x.timer.LastActive()
	a.lastApp = x.open.appName
	x.open = openRequest{}
}

// idleFor returns how long the connection has had no request.
func (a *activity) idleFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.first != nil {
		return 0
	}
	return socket.Now().Sub(a.idleSince)
}

// eachRequest calls visit for each open request, which cannot end meanwhile.
func (a *activity) eachRequest(visit func(*exchange)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for x := a.first; x != nil; x = x.open.next {
		visit(x)
	}
}
