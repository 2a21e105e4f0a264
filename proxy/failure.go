package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// statusClientLeft is counted, and never sent.
const statusClientLeft = 499

// failure is an error as a visitor is told of it. Codes never change.
type failure struct {
	status  int
	code    string
	message string
	retryAt time.Time
}

func (f *failure) Error() string { return f.message }

func newFailure(status int, code, message string) *failure {
	return &failure{status: status, code: code, message: message}
}

var (
	clientLeft   = newFailure(statusClientLeft, "client_left", "the client hung up")
	noConnect    = newFailure(http.StatusMethodNotAllowed, "method_not_allowed", "this is not a forward proxy, so it takes no CONNECT")
	badBudget    = newFailure(http.StatusBadRequest, "bad_budget", "Rouse-Budget must be a duration, such as 250ms or 2s")
	shuttingDown = newFailure(http.StatusServiceUnavailable, "shutting_down", "the node is shutting down: try again")
	hostLost     = newFailure(http.StatusBadGateway, "host_lost",
		"the app's host was lost before it answered, and the app may have had the request: see `rouse hosts`")
	errNoAnswer = newFailure(http.StatusBadGateway, "app_no_answer",
		"the app closed the connection without answering: it may have crashed, so see `rouse logs`")
)

func unknownHost(host []byte, suffix string) *failure {
	return newFailure(http.StatusNotFound, "unknown_host", fmt.Sprintf(
		"no app answers at %.255q: an app deployed with an [http_service] answers at APP%s", host, suffix))
}

func overloaded(err error) *failure {
	var errno syscall.Errno
	errors.As(err, &errno)
	return newFailure(http.StatusServiceUnavailable, "node_overloaded",
		fmt.Sprintf("the node cannot open a connection (%s): raise its limit on open files", errno))
}

func badRequest(cause error) *failure {
	return newFailure(http.StatusBadRequest, "bad_request", "the request is not valid HTTP: "+cause.Error())
}

func badResponse(cause error) *failure {
	if isConnectionLost(cause) {
		return newFailure(http.StatusBadGateway, "app_bad_response", "the app broke its response off: see `rouse logs`")
	}
	return newFailure(http.StatusBadGateway, "app_bad_response", "the app's response is not valid HTTP: "+cause.Error())
}

func slowClient(part string) *failure {
	return newFailure(http.StatusRequestTimeout, "client_timeout", "the request's "+part+" did not arrive in time")
}

func badHead(err error) *failure {
	switch {
	case errors.Is(err, wire.ErrHeadTooLarge):
		return newFailure(http.StatusRequestHeaderFieldsTooLarge, "head_too_large", err.Error()+": send fewer or smaller cookies")
	case errors.Is(err, wire.ErrSilent):
		return slowClient("head")
	case errors.As(err, new(wire.Malformed)):
		return badRequest(err)
	}
	return clientLeft
}

// explainNoResponse blames the client if its upload is what failed.
func (c *client) explainNoResponse(err, uploadErr error) error {
	waitedForClient := uploadErr != nil && !errors.As(uploadErr, new(wire.WriteError))
	switch {
	case errors.As(err, new(*wakeup.Refusal)):
		return err
	case !waitedForClient:
	case errors.As(uploadErr, new(wire.Malformed)):
		return badRequest(uploadErr)
	case errors.Is(uploadErr, wire.ErrSilent), errors.Is(err, wire.ErrSilent):
		return slowClient("body")
	case !errors.Is(uploadErr, wire.ErrInterrupted):
		return clientLeft
	}
	return c.explainBrokenResponse(err)
}

func (c *client) explainBrokenResponse(err error) error {
	switch {
	case errors.Is(err, net.ErrClosed): // by a failed upload, or a shutdown
		return clientLeft
	case errors.Is(err, errNoAnswer), errors.Is(err, wire.ErrHungUp):
		return err
	case errors.Is(err, wire.ErrSilent):
		return newFailure(http.StatusGatewayTimeout, "app_timeout", fmt.Sprintf(
			"the app sent nothing for %s: if it needs longer, raise idle_timeout in [http_service.http_options]", c.dog.Limit()))
	}
	return badResponse(err)
}

func isConnectionLost(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(syscall.Errno))
}

// failureOf turns whatever ended a dispatch into what the visitor is told.
func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*wakeup.Refusal](err); ok {
		return &failure{http.StatusServiceUnavailable, string(refusal.Code), refusal.Message, refusal.RetryAt}
	}
	if errors.Is(err, context.Canceled) {
		return shuttingDown
	}
	return clientLeft
}

// fail ends the request with f. r is nil if the request has no app.
func (c *client) fail(r *route, f *failure) {
	c.proxy.metrics.errors.WithLabelValues(f.code).Inc()
	app := ""
	if r != nil {
		app = r.app
	}
	c.proxy.opts.Logger.Debug("request failed", "app", app, "client", c.ip, "code", f.code, "error", f.message)
	if c.status != 0 || f == clientLeft {
		// All that can be said of a response that has begun is that it is not whole.
		if c.status == 0 {
			c.status = statusClientLeft
		}
		c.keepAlive = false
		if c.req.HTTP10 {
			c.conn.Reset() // to this client, a plain close can be the end of a body
		}
		return
	}
	c.keepAlive = c.keepAlive && !c.unread
	c.dog.Start(c.proxy.opts.SilenceTimeout)
	body := f.code + ": " + f.message + "\n"
	c.conn.QueueString(fmt.Sprintf("HTTP/1.1 %d %s\r\nRouse-Error: %s\r\nDate: %s\r\nContent-Length: %d\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n",
		f.status, http.StatusText(f.status), f.code, time.Now().UTC().Format(http.TimeFormat), len(body)))
	if f.status == http.StatusServiceUnavailable {
		c.conn.QueueString(fmt.Sprintf("Retry-After: %d\r\n", max(time.Until(f.retryAt), 0)/time.Second+1))
	}
	c.finishHead(f.status)
	if !c.req.IsHead() {
		c.conn.QueueString(body)
	}
	if c.conn.Flush() != nil {
		c.keepAlive = false
	}
}
