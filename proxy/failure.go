package proxy

import (
	"cmp"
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
	case errors.Is(err, net.ErrClosed), errors.Is(err, io.ErrClosedPipe): // by a failed upload, or a shutdown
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

// count records a failure. r is nil if it has no app.
func (p *Proxy) count(r *route, c *client, f *failure) {
	p.metrics.errors.WithLabelValues(f.code).Inc()
	app := ""
	if r != nil {
		app = r.app
	}
	p.opts.Logger.Debug("request failed", "app", app, "client", c.remote.Addr(), "code", f.code, "error", f.message)
}

// fail ends the request with f.
func (c *client) fail(r *route, f *failure) {
	if c.proxy.count(r, c, f); c.status == 0 && f != clientLeft {
		c.answer(f.reply())
		return
	}
	c.status = cmp.Or(c.status, statusClientLeft)
	c.breakOff()
}
