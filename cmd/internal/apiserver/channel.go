package apiserver

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"rouse/hostd"
	"rouse/internal/base/plaintext"
	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/channel"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	// channelLinger is how long a client gets to read the end of its channel, and close it.
	channelLinger = 10 * time.Minute
)

// serveChannel carries a channel in a WebSocket, to the machine's host or into the machine.
func (s *Server) serveChannel(w http.ResponseWriter, r *http.Request) {
	leave, err := s.channels.enter(tokenAppOf(r), s.Limits.Channels)
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	defer leave()

	var host io.ReadWriteCloser
	if listing, remote := s.findRemote(r.Context(), r.PathValue("id")); remote && listing.App == r.PathValue("app") {
		host, err = s.openChannelOn(r, listing)
	} else {
		_, err = s.findMachine(r)
	}
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	if host != nil {
		defer host.Close()
	}

	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	client := api.WebSocketStream(r.Context(), socket)
	defer client.Close()
	if host != nil {
		relay(client, host)
	} else {
		s.enterMachine(r, client)
	}
}

func (s *Server) openChannelOn(r *http.Request, m cluster.Listing) (io.ReadWriteCloser, error) {
	to, err := s.Fleet.Reach(m.Host)
	if err != nil {
		return nil, err
	}
	call := get(r.URL.RequestURI())
	call.Header = http.Header{userHeader: {plaintext.Escape(userOf(r))}}
	stream, err := s.Fleet.Control.OpenDuplex(r.Context(), to, call)
	return stream, calleeAnswer(err)
}

// serveChannelHere takes a channel that another node passes on.
func (s *Server) serveChannelHere(w http.ResponseWriter, r *http.Request) {
	if _, err := s.findMachine(r); err != nil {
		s.writeError(w, r, err)
		return
	}
	if client, err := peer.AcceptDuplex(w, r); err == nil {
		s.enterMachine(r, client)
	}
}

// relay copies in both directions, and closes both streams when either ends.
func relay(a, b io.ReadWriteCloser) {
	var copying sync.WaitGroup
	for _, ends := range [][2]io.ReadWriteCloser{{a, b}, {b, a}} {
		copying.Go(func() {
			_ = channel.Copy(ends[0], ends[1]) // the client sees a channel without its last frame
			a.Close()
			b.Close()
		})
	}
	copying.Wait()
}

// enterMachine serves a channel into a machine of this host, and closes client.
func (s *Server) enterMachine(r *http.Request, client io.ReadWriteCloser) {
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer client.Close()
	ctx, clientGone := context.WithCancel(r.Context())
	defer clientGone()
	frames := channel.NewConn(client)
	overdue := time.AfterFunc(transferTimeout, func() { client.Close() })
	req, err := frames.ReceiveRequest()
	overdue.Stop()

	// The client is watched from now on, so that a command never starts after its client has given up.
	opened := make(chan *hostd.Channel, 1)
	receiving.Go(func() {
		defer clientGone()
		forwardInput(frames.Rest(), opened)
	})
	if err == nil {
		err = s.serveRequest(r.WithContext(ctx), req, frames, opened)
	}
	close(opened)
	if err != nil {
		_ = frames.Fail(err) // the client may have gone
	}
	// Closing first could reset the connection, and so discard output that the client has yet to read.
	tasks.Pause(ctx, channelLinger)
}

// serveRequest returns when the agent's last frame has been passed on.
func (s *Server) serveRequest(r *http.Request, req channel.Request, client *channel.Conn, opened chan<- *hostd.Channel) error {
	inside, err := s.openChannel(r, req)
	if err != nil {
		return err
	}
	defer func() { _ = inside.Close() }()
	stop := context.AfterFunc(r.Context(), func() { _ = inside.Close() })
	defer stop()
	agent := channel.NewConn(inside)
	if err := agent.Send(channel.Open, channel.Encode(inside.Request)); err != nil {
		return inside.Explain(channel.ErrBroken)
	}
	opened <- inside
	for {
		// Only whole frames are passed on, so that a Failed frame can follow.
		kind, payload, err := agent.Receive()
		if err != nil {
			return inside.Explain(channel.ErrBroken)
		}
		if err := client.Send(kind, payload); err != nil || kind == channel.Exited || kind == channel.Failed {
			return err
		}
	}
}

// forwardInput returns when the client has gone. What the agent can no longer take is dropped.
func forwardInput(client *bufio.Reader, opened <-chan *hostd.Channel) {
	if _, err := client.Peek(1); err != nil {
		return
	}
	if inside := <-opened; inside != nil {
		_ = channel.Copy(inside, client)
	}
	_, _ = io.Copy(io.Discard, client)
}

// openChannel does not wake a machine that has been replaced, since its app may have promised one copy.
func (s *Server) openChannel(r *http.Request, req channel.Request) (*hostd.Channel, error) {
	id := r.PathValue("id")
	if m, found := s.Fleet.Machine(id); found && m.Retired && m.State != machine.Started {
		return nil, machine.Errorf(machine.ErrPrecondition, "machine %s has been replaced, and is not started again", id)
	}
	ctx, cancel := context.WithTimeout(r.Context(), opLockTimeout)
	defer cancel()
	return s.Fleet.Host.OpenChannel(ctx, id, userOf(r), req)
}

// openChannels counts the channels that clients have open through this node. The zero value is ready.
type openChannels struct {
	serving sync.WaitGroup

	mu    sync.Mutex // guards the rest
	total int
	byApp map[string]int
}

// enter takes one of limit places. The tokens of one app get at most half, and an admin's app is "".
func (o *openChannels) enter(app string, limit int) (leave func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if limit > 0 && (o.total >= limit || app != "" && 2*o.byApp[app] >= limit) {
		return nil, &api.Error{
			HTTPStatus: http.StatusTooManyRequests,
			Message:    fmt.Sprintf("this node carries %d commands, copies and connections, and one app half as many (--api-max-connections): close some", limit),
		}
	}
	if o.byApp == nil {
		o.byApp = map[string]int{}
	}
	o.total++
	o.byApp[app]++
	o.serving.Add(1)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.total--
		o.byApp[app]--
		if o.byApp[app] == 0 {
			delete(o.byApp, app)
		}
		o.serving.Done()
	}, nil
}

// AwaitChannels returns when the channels have ended, which they do with their requests' contexts.
// An http.Server does not wait for them, since they have taken over their connections.
func (s *Server) AwaitChannels() { s.channels.serving.Wait() }
