package proxy

import (
	"errors"

	"rouse/internal/base/shed"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/wakeup"
)

// maxStreams is how many streams a visitor's connection may have open.
const maxStreams = 250

func (d *downstream) serveHTTP2() {
	if !d.beginFirst() {
		return
	}
	opts := d.streamOptions()
	opts.MaxStreams = maxStreams
	opts.HeadTimeout = d.proxy.opts.HeadTimeout
	opts.IdleTimeout = d.proxy.opts.SilenceTimeout
	opts.PingAfter = d.proxy.opts.SilenceTimeout
	d.serveStreams(http2.NewServer(opts, d.conn))
}

// streamOptions returns what a visitor's HTTP/2 and a multiplexed link share.
func (d *downstream) streamOptions() http2.ServerOptions {
	newHandler := func(stream *http2.Stream) http2.Handler {
		return &exchange{proxy: d.proxy, from: d, out: stream, stream: stream}
	}
	return http2.ServerOptions{Options: http2.Options{OnPanic: d.proxy.reportPanic}, Closing: d.closing, NewHandler: newHandler}
}

func (d *downstream) serveStreams(server *http2.Server) {
	d.streams.Store(server)
	switch err := server.Serve(); {
	case errors.Is(err, http2.ErrNoRequest):
		d.proxy.countFailure(nil, d, slowClient("head"))
	case errors.Is(err, http2.ErrResetFlood):
		d.proxy.countFailure(nil, d, errResetFlood)
	case errors.Is(err, http2.ErrFrameFlood):
		d.proxy.countFailure(nil, d, errFrameFlood)
	}
}

// Serve implements http2.Handler. A stream takes a slot as a connection does, since it needs a connection to its app.
func (x *exchange) Serve(req *message.Request, err error) {
	defer x.proxy.recoverPanic()
	x.timer.Start(x.proxy.opts.HeadTimeout)
	x.stream.SetWatch(socket.Watch{Timer: &x.timer})
	if slots := x.proxy.slots.forStream(x.from.isEdge); slots.take() {
		defer slots.release()
		x.serve(req, err)
		return
	}
	x.requestState = requestState{req: req, arrived: x.timer.LastActive()}
	x.beginAccess(err)
	defer x.endAccess()
	x.cutCause.Store(nil)
	x.reportShed(shed.Stream)
	if x.from.isEdge {
		x.refuse(&wakeup.Refusal{
			Code:    wakeup.CodeHostUnreachable,
			Message: "the app's host has all the connections that it can take: raise its limit on open files",
		})
	} else {
		x.fail(nil, errTooManyStreams)
	}
}
