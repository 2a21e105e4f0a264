package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"rouse/internal/peer"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/link"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// keptForApp is how much of a body can have gone to an HTTP/2 app that then turns its stream away.
const keptForApp = 256 << 10

// deliver sends a request to the machine of a pass, and gives the pass back.
func (x *exchange) deliver(pass wakeup.Pass) error {
	var unreachable error
	defer func() {
		if unreachable != nil {
			pass.Unreachable(unreachable)
		} else {
			pass.Release()
		}
	}()
	backend := pass.Endpoint.Backend(x.door)
	if backend == nil {
		return noSuchPort(x.app.name, x.door.Port)
	}
	x.endpoint = pass.Endpoint
	x.trace = pass.Trace
	x.silence = x.silenceOr(backend.Silence)
	x.noteWait(pass.From)
	x.setAttemptFields()
	service := x.proxy.services.Of(pass.Endpoint, backend)
	dialErr, err := x.send(func(need upstream.Need) (message.Upstream, error) {
		up, err := service.Open(x.req, need)
		if err == nil {
			x.beginDelivery(backend)
		}
		return up, err
	})
	switch {
	case dialErr == nil:
		return x.afterApp(err)
	case peer.OutOfSockets(dialErr):
		return overloaded(dialErr)
	case x.killedApp(dialErr):
		return errNoAnswer
	}
	unreachable = explainDial(backend.Addr, dialErr)
	return errUndelivered
}

// beginDelivery comes when an app is about to get the request.
func (x *exchange) beginDelivery(to *wakeup.Backend) {
	x.timer.Start(x.silence)
	if x.waitedFor != "" {
		x.waited = x.timer.Moved().Sub(x.arrived)
	}
	if x.edgeKeepsBody {
		x.tellEdge(link.Admitted)
	}
	if x.body == nil {
		return
	}
	limit := x.replayLimit()
	if to.H2 {
		limit = max(limit, keptForApp)
	}
	x.body.Record(limit)
}

// replayLimit returns how much of the body is worth keeping in case the app asks for a replay.
func (x *exchange) replayLimit() int {
	if x.from.isEdge || x.req.Length > message.MaxReplay {
		return 0
	}
	return message.MaxReplay
}

// silenceOr returns an app's limit on silence, or if it has none the node's.
func (x *exchange) silenceOr(apps time.Duration) time.Duration {
	if x.door.Raw {
		return cmp.Or(apps, rawSilence)
	}
	return cmp.Or(apps, x.proxy.opts.SilenceTimeout)
}

func explainDial(addr string, err error) error {
	_, port, _ := net.SplitHostPort(addr)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens on port %s any more", port)
	case errors.Is(err, http2.ErrNoSettings):
		return fmt.Errorf("port %s does not answer in HTTP/2 without TLS, as h2_backend says that it will", port)
	}
	return fmt.Errorf("port %s is not accepting connections: set a hard_limit that the app can keep up with", port)
}
