package proxy

import (
	"context"
	"sync"
	"time"

	"rouse/internal/model/machine"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/wakeup"
)

// exchange takes requests through the proxy, one after another: those of an HTTP/1 connection, those
// that come on one reused stream, or a raw connection as a single request.
type exchange struct {
	proxy *Proxy
	from  *downstream
	out   message.ResponseWriter
	// conn is the client's connection if the request has that to itself. Otherwise stream is set.
	conn   *socket.Conn
	stream *http2.Stream
	// timer bounds the waits on both the client and the upstream.
	timer socket.IdleTimer
	// forwardingFields is the fields that the last request got. Only a trusted proxy makes them differ.
	forwardingFields []message.Field
	// hopText is the buffer for the value of Rouse-Hop.
	hopText []byte

	requestState

	mu sync.Mutex // guards cancelled, upstream, streaming and endHold, which Cancel needs
	// cancelled is set for good when the client has left.
	cancelled bool
	upstream  message.Upstream
	// streaming is set if a close of upstream would pass for the end of what it is being sent.
	streaming  bool
	cancelHold context.CancelCauseFunc
}

// requestState is what an exchange knows of its current request.
type requestState struct {
	req *message.Request
	// body is req's, or nil if all of that came with the head.
	body    *message.ReplayBuffer
	arrived socket.Instant
	ingress machine.Ingress
	// app is where the request is going, which a replay can change.
	app *route
	// ownFields is how many of req's fields go with every attempt.
	ownFields int
	steering  steering
	resends   resends

	// host is set while an attempt goes to another host, and endpoint while it goes to a machine here.
	host     *wakeup.Peer
	endpoint *wakeup.Endpoint
	// trace is set for the first request after a wake.
	trace *wakeup.Trace
	// idleTimeout is how long the exchange may carry no byte.
	idleTimeout time.Duration

	// edgeKeepsBody is set on a host whose edge waits to hear that the request is admitted.
	edgeKeepsBody bool
	// waited and waitedFor are set if the request was held.
	waited    time.Duration
	waitedFor string
	// status is that of the final response, once that has begun.
	status int
}

// serve takes the outcome of reading a request's head.
func (x *exchange) serve(req *message.Request, err error) {
	x.requestState = requestState{req: req, arrived: x.timer.LastActive()}
	defer x.freeBody()
	switch {
	case err != nil:
		x.fail(nil, badHead(err))
	case x.from.isEdge:
		x.serveHop()
	default:
		x.serveVisitor()
	}
}

// setApp has the request's body count against its app's memory.
func (x *exchange) setApp(r *route) {
	x.app = r
	if x.stream != nil && (x.req.Body != nil || x.req.Upgrade) {
		x.stream.SetMemoryBudget(r.bodies)
	}
	if x.req.Body != nil {
		x.body = message.NewReplayBuffer(x.req.Body, x.req.Length, r.bodies)
		x.req.Body = x.body
	}
}

func (x *exchange) freeBody() {
	if x.body != nil {
		x.body.Free()
	}
}

// recordWaitReason keeps the most telling of the reasons for which the request was held.
func (x *exchange) recordWaitReason(reason string) {
	if x.waitedFor == "" || x.waitedFor != wakeup.FromPlaced && reason != "" && reason != wakeup.FromBusy {
		x.waitedFor = reason
	}
}

// Cancel gives the request up, because its client has left or the node cuts it off. The gate, the
// app or its host hears of that at once. Any goroutine may call it.
func (x *exchange) Cancel() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cancelled = true
	if x.cancelHold != nil {
		x.cancelHold(socket.ErrHungUp)
	}
	switch {
	case x.upstream == nil:
	case x.streaming:
		x.upstream.Abort()
	default:
		x.upstream.Close()
	}
}

// setUpstream lets Cancel reach an upstream, or with nil none. It reports false if Cancel has been called.
func (x *exchange) setUpstream(up message.Upstream) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.upstream = up
	x.streaming = x.req.Body != nil || x.req.Upgrade
	return !x.cancelled
}

// setHoldCancel lets Cancel end a hold, or with nil none.
func (x *exchange) setHoldCancel(end context.CancelCauseFunc) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cancelHold = end
	if x.cancelled && end != nil {
		end(socket.ErrHungUp)
	}
}
