package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"

	"rouse/proxy/internal/h2"
	"rouse/proxy/internal/wire"
)

// An HTTP/2 stream becomes a client of its own, whose request is read as HTTP/1.1. So
// it takes the same path, is judged by the same parser, and crosses to a host alike.

func (c *client) serveHTTP2() {
	if !c.phase.CompareAndSwap(0, 1) {
		return
	}
	c.version = "2"
	c.fields = c.fieldsFor(c.direct(), c.proxy.opts.Region)
	if err := c.proxy.http2.Serve(c.conn.Release(), c.proxy.opts.HeadTimeout, c.serveStream); errors.Is(err, h2.ErrNoRequest) {
		c.proxy.count(nil, c, slowClient("head"))
	} else if err != nil {
		c.proxy.count(nil, c, resetFlood)
	}
}

// serveStream reports whether the stream got a whole answer.
func (c *client) serveStream(s *h2.Stream) (whole bool) {
	p := c.proxy
	defer p.survive()
	body, stop := s.Body()
	defer stop()
	stream := newClient(p, body, false)
	voice := &http2{client: stream, stream: s}
	stream.origin, stream.voice = c.origin, voice
	stream.phase.Store(1)
	stream.rationed = true
	stream.conn.TieTo(s.Context())
	if !p.seat(stream) {
		stream.fail(nil, tooManyStreams)
		return true
	}
	defer p.dismiss(stream)
	// The app, or its host, hears at once of a stream that its client has cancelled.
	defer context.AfterFunc(s.Context(), stream.cutOff)()

	stream.dog.Start(p.opts.HeadTimeout)
	if head, err := s.Head(); err != nil {
		stream.fail(nil, badRequest(err))
	} else {
		stream.serveRequest(stream.req.Parse(head))
	}
	return !voice.broken
}

// http2 is the voice of a stream.
type http2 struct {
	*client
	stream *h2.Stream
	broken bool
}

func (v *http2) addFields(to func(name, value string)) {
	for _, f := range v.resp.Fields {
		if (f.Role == wire.EndToEnd || f.Role == wire.Host || f.Role == wire.ContentLength) && v.relays(f) {
			to(string(f.Name), string(f.Value))
		}
	}
}

func (v *http2) relayInterim() error {
	if v.resp.Status != http.StatusContinue { // that one went when the body was first read
		v.addFields(v.stream.AddField)
		v.stream.SendHead(v.resp.Status, v.silence)
	}
	return nil
}

func (v *http2) sendHead(status int) {
	if timing := v.serverTiming(); timing != "" {
		v.stream.AddField("Server-Timing", timing)
	}
	if v.proxy.withdrawn.Load() {
		v.stream.GoAway()
	}
	v.status = status
	v.stream.SendHead(status, max(v.silence, v.proxy.opts.HeadTimeout))
}

func (v *http2) relayFinal(app *wire.Conn) error {
	v.addFields(v.stream.AddField)
	v.sendHead(v.resp.Status)
	v.stream.Served = true
	body := wire.NewBody(app, v.resp.Length)
	trailers, err := body.Stream(v.stream)
	if errors.As(err, new(wire.WriteError)) || errors.Is(err, net.ErrClosed) {
		return wire.ErrHungUp
	} else if err != nil {
		return v.explainBrokenResponse(err)
	}
	for _, f := range trailers {
		if f.Role == wire.EndToEnd && passesToClient(f) {
			v.stream.AddField(http.TrailerPrefix+string(f.Name), string(f.Value))
		}
	}
	return nil
}

func (v *http2) answer(r reply) {
	for name, value := range r.allFields {
		v.stream.AddField(name, value)
	}
	v.sendHead(r.status)
	_, _ = v.stream.Write([]byte(r.body)) // fails only if the client has left
}

func (v *http2) flush() { _ = v.stream.Flush() } // a client that has left also ends its upload

func (v *http2) breakOff() { v.broken = true }
