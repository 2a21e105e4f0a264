package proxy

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"rouse/proxy/internal/wire"
)

// lastWriteGrace lets an upload that is all but sent finish after an early
// response, which saves both connections.
const lastWriteGrace = 100 * time.Millisecond

// upload streams a request's body to the app. A nil upload is a request whose
// body went with its head.
type upload struct {
	client *client
	app    *wire.Conn
	read   atomic.Bool   // the client has sent all of it
	ending sync.Mutex    // orders read against freeing the tape
	done   chan struct{} // closed once err is set
	err    error
	// settled is set once the client has been told how it ended.
	settled bool
}

func (c *client) startUpload(app *wire.Conn) *upload {
	u := &upload{client: c, app: app, done: make(chan struct{}), err: errors.New("the upload panicked")}
	go func() {
		defer close(u.done)
		defer c.proxy.survive()
		u.err = u.send()
	}()
	return u
}

func (u *upload) send() error {
	length := u.client.req.Length
	body := wire.NewBody(u.client.conn, length)
	err := wire.Copy(wire.Sink{Conn: u.app, Chunked: length == wire.Chunked, KeepTrailer: passesToApp}, &body)
	if err != nil {
		if !errors.As(err, new(wire.WriteError)) {
			u.app.Reset() // the app must not take half a body for a whole one
		}
		return err
	}
	u.freeTape(true)
	if err := u.app.Flush(); err != nil {
		return wire.WriteError{Err: err}
	}
	return nil
}

// freeTape is called when the body has been read, and when the recording has stopped. The
// later of the two frees the copy, which would otherwise last as long as the response.
func (u *upload) freeTape(read bool) {
	if u == nil {
		return
	}
	u.ending.Lock()
	defer u.ending.Unlock()
	if read || u.read.Load() {
		u.client.conn.DropSpentTape()
		u.read.Store(true)
	}
}

func (u *upload) wasRead() bool { return u == nil || u.read.Load() }

// finish ends the upload after the response, waiting for the rest of the body if
// the app wants it. It reports whether the app was sent all of it.
func (u *upload) finish(wantsRest bool) bool {
	if u == nil {
		return true
	}
	if wantsRest {
		<-u.done // bounded by the watchdog
	} else if u.read.Load() {
		select {
		case <-u.done:
		case <-time.After(lastWriteGrace):
		}
	}
	select {
	case <-u.done:
		return u.abort() == nil
	default:
		_ = u.abort()
		return false
	}
}

// abort ends the upload if it is under way, and returns how it ended. A client
// with part of its body unread cannot send another request.
func (u *upload) abort() error {
	if u == nil {
		return nil
	} else if u.settled { // and may have been rewound since
		return u.err
	}
	c := u.client
	u.settled = true
	select {
	case <-u.done:
	default:
		c.conn.Interrupt()
		u.app.Close()
		<-u.done
		c.conn.Resume()
	}
	c.unread = !u.read.Load()
	c.keepAlive = c.keepAlive && !c.unread
	return u.err
}
