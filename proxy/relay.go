package proxy

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// hostGrace lets the host, which enforces the limits on holding and on silence,
// say so before the edge gives up on it.
const hostGrace = 2 * time.Second

// relay is forward for a request whose gate is on another host. It fails with a
// *wakeup.Refusal if the request is as it was, and may go elsewhere.
func (c *client) relay(link *upstream.Conn, r *route, step wakeup.Step) (reusable bool, err error) {
	c.silence = c.silenceOr(r.silenceBehind(c.door))
	c.dog.Start(c.silence + max(time.Until(step.Ticket.Until), 0) + hostGrace)
	if c.door.Raw {
		if err := c.poseAsRequest(); err != nil {
			return false, err
		}
	} else if !c.inline {
		c.conn.Record(c.bodies)
		defer c.conn.StopRecording()
	}
	c.queueRequestHead(link.Conn)
	queueHop(link.Conn, r.app, &step, c.door, !c.inline)
	c.relaying = true
	c.resendable.Store(c.repeatable())
	reusable, err = c.converse(link)
	c.relaying = false
	c.resendable.Store(false)

	refusal, refused := errors.AsType[*wakeup.Refusal](err)
	if refused {
		c.proxy.metrics.refusals.Inc()
	}
	if !refused || c.inline {
		return refused && !c.resp.Close || reusable, err
	}
	if !c.rewind() {
		return false, failureOf(refusal)
	}
	return false, refusal
}

// readHostHead reads up to the next head that is the app's, or the host's error.
func (c *client) readHostHead(link *wire.Conn, body *upload) error {
	var watch *holdWatch
	for {
		err := c.resp.Read(link, c.req.IsHead())
		if watch.stop() {
			return wire.ErrHungUp
		}
		if watch = nil; err != nil {
			return err
		}
		switch word := fieldValue(c.resp.Fields, hopField); {
		case word == nil:
			c.resendable.Store(false)
			c.keepForReplay()
			return nil
		case bytes.HasPrefix(word, []byte(hopRefused)):
			return parseRefusal(word[len(hopRefused):])
		case string(word) == hopHeld:
			watch = c.watchHold(link, body)
		case string(word) == hopAdmitted:
			c.keepForReplay()
		}
	}
}

// holdWatch ends a link as soon as the client of a held request leaves, so that
// the host frees its place in line and no app gets it.
type holdWatch struct {
	quit     chan struct{}
	watching sync.WaitGroup
	left     atomic.Bool
}

func (c *client) watchHold(link *wire.Conn, body *upload) *holdWatch {
	w := &holdWatch{quit: make(chan struct{})}
	w.watching.Go(func() {
		if body != nil { // until it is over, the upload reads the client and sees it leave
			select {
			case <-body.done:
			case <-w.quit:
				return
			}
		}
		defer c.conn.OnHangUp(nil, func() {
			w.left.Store(true)
			link.Reset()
		})()
		<-w.quit
	})
	return w
}

// stop reports whether the client has left.
func (w *holdWatch) stop() bool {
	if w == nil {
		return false
	}
	close(w.quit)
	w.watching.Wait()
	return w.left.Load()
}
