package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"rouse/internal/base/shed"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/wakeup"
)

// statusClientLeft is the status that metrics count for a client that hung up. It is never sent.
const statusClientLeft = 499

// failure is an error as a visitor is told of it. Its code is promised never to change.
type failure struct {
	status  int
	code    string
	message string
	retryAt time.Time
}

func (f *failure) Error() string { return f.message }

func newFailure(status int, code, text string) *failure {
	return &failure{status: status, code: code, message: text}
}

func badHead(err error) *failure {
	switch {
	case errors.Is(err, message.ErrHeadTooLarge):
		return headTooLarge(err)
	case errors.Is(err, socket.ErrIdleTimeout):
		return slowClient("head")
	case errors.As(err, new(message.Malformed)):
		return badRequest(err)
	}
	return errClientLeft
}

// explainNoResponse says why a round trip got no response. It blames the client if the upload is what failed.
func (x *exchange) explainNoResponse(err, uploadErr error) error {
	waitedForClient := uploadErr != nil && !isWriteError(uploadErr)
	switch {
	case isRefusal(err):
		return err
	case !waitedForClient:
	case errors.As(uploadErr, new(message.Malformed)):
		return badRequest(uploadErr)
	case errors.Is(uploadErr, socket.ErrIdleTimeout), errors.Is(err, socket.ErrIdleTimeout):
		return slowClient("body")
	case !errors.Is(uploadErr, socket.ErrInterrupted):
		return errClientLeft
	}
	return x.explainBrokenResponse(err)
}

func (x *exchange) explainBrokenResponse(err error) error {
	switch {
	case errors.Is(err, net.ErrClosed): // closed by a failed upload, or by Cancel
		return errClientLeft
	case errors.Is(err, message.ErrNoAnswer), errors.Is(err, message.ErrUnprocessed), errors.Is(err, socket.ErrHungUp):
		return err
	case errors.Is(err, message.ErrHeadRefused):
		return headTooLarge(err)
	case errors.Is(err, socket.ErrIdleTimeout):
		return newFailure(http.StatusGatewayTimeout, "app_timeout", fmt.Sprintf(
			"the app sent nothing for %s: if it needs longer, raise idle_timeout in [http_service.http_options]", x.timer.Limit()))
	}
	return badResponse(err)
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
		return errShuttingDown
	}
	return errClientLeft
}

// countFailure counts and logs a failure. r is nil if the request has no app.
func (p *Proxy) countFailure(r *route, from *downstream, f *failure) {
	p.metrics.errors.WithLabelValues(f.code).Inc()
	app := ""
	if r != nil {
		app = r.name
	}
	p.opts.Logger.Debug("request failed", "app", app, "client", from.Remote.Addr(), "code", f.code, "error", f.message)
}

// fail ends the request with f.
func (x *exchange) fail(r *route, f *failure) {
	f = cmp.Or(x.cutBy(), f)
	if x.app != nil && f.code == string(wakeup.CodeTooManyHeld) {
		x.reportShed(shed.HeldRequest)
	} else if f == errTrickle {
		x.reportShed(shed.SlowUpload)
	}
	x.proxy.countFailure(r, x.from, f)
	x.noteFailure(f)
	if x.status == 0 && f != errClientLeft {
		x.answer(x.replyTo(f))
		return
	}
	x.status = cmp.Or(x.status, statusClientLeft)
	x.out.Abort()
}
