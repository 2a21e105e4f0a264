package proxy

import (
	"errors"
	"time"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/forwarded"
	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

// lastWriteGrace lets an upload that is all but sent finish after an early
// response, which saves the upstream's connection.
const lastWriteGrace = 100 * time.Millisecond

var errUploadPanicked = errors.New("the upload panicked")

// upload streams a request's body to an upstream. A nil upload is a request whose
// body went with its head.
type upload struct {
	body *message.ReplayBuffer
	to   message.Upstream
	done chan struct{} // closed once err is set
	err  error
	// meter is set for an upload to a machine.
	meter *wakeup.Upload
}

// meteredBody tells the gate how fast a body arrives.
type meteredBody struct {
	message.Body
	meter *wakeup.Upload
}

func (b meteredBody) Next() ([]byte, error) {
	piece, err := b.Body.Next()
	b.meter.Received(len(piece))
	return piece, err
}

func (b meteredBody) Wait() error { return b.meter.Await(b.Body.Wait) }

// setConversing says whether the app is sending its response. The body is then one side of a conversation, which may pause.
func (u *upload) setConversing(conversing bool) {
	if u != nil && u.meter != nil {
		u.meter.SetExempt(conversing)
	}
}

func (x *exchange) startUpload(to message.Upstream) *upload {
	if x.body == nil {
		return nil
	}
	u := &upload{body: x.body, to: to, done: make(chan struct{}), err: errUploadPanicked}
	var body message.Body = u.body
	if x.endpoint != nil {
		u.meter = x.pass.OpenUpload(func() { x.cut(errTrickle) })
		body = meteredBody{body, u.meter}
	}
	go func() {
		defer close(u.done)
		defer x.proxy.recoverPanic()
		u.err = message.Copy(to, body, forwarded.PassesToApp)
		if u.err != nil && !isWriteError(u.err) {
			to.Abort() // the app must not take half a body for a whole one
		}
	}()
	return u
}

func isWriteError(err error) bool {
	_, failed := errors.AsType[message.WriteError](err)
	return failed
}

// finish ends the upload after the response, waiting for the rest of the body if
// the app wants it. It reports whether the app was sent all of it.
func (u *upload) finish(wantsRest bool) bool {
	if u == nil {
		return true
	}
	if wantsRest {
		<-u.done // bounded by the exchange's timer
	} else if u.body.Drained() {
		select {
		case <-u.done:
		case <-time.After(lastWriteGrace):
		}
	}
	over := tasks.Over(u.done)
	return u.stop() == nil && over
}

// stop ends the upload if it is under way, and returns the upload's error.
func (u *upload) stop() error {
	if u == nil {
		return nil
	}
	if !tasks.Over(u.done) {
		u.body.Interrupt()
		u.to.Close()
		<-u.done
		u.body.Resume()
	}
	if u.meter != nil {
		u.meter.Close()
	}
	return u.err
}
