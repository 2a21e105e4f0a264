package channel

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// pingInterval is below the minute after which proxies commonly close a quiet connection.
const pingInterval = 25 * time.Second

// ErrBroken is the kind of error for a channel whose connection ended too soon.
var ErrBroken = errors.New("the connection to the machine broke off")

// Call is the client's end of a channel that is ready.
type Call struct {
	stream io.Closer
	conn   *Conn
	// unconsumed counts the input that the agent has yet to report, and consumed gets a token when that falls.
	unconsumed atomic.Int64
	consumed   chan struct{}
	controls   chan control
}

// control is a Signal or a Resize that has yet to be sent.
type control struct {
	kind    Kind
	payload []byte
}

// Begin sends a request, and returns when the agent is ready. It closes stream if it fails.
func Begin(ctx context.Context, stream io.ReadWriteCloser, req Request) (*Call, error) {
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	defer stop()
	c := &Call{stream: stream, conn: NewConn(stream), consumed: make(chan struct{}, 1), controls: make(chan control, 64)}
	err := c.conn.Send(Open, Encode(req))
	for err == nil {
		var kind Kind
		kind, _, err = c.receive()
		if err == nil && kind == Ready {
			return c, nil
		}
	}
	stream.Close()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, err
}

// receive returns a Failed frame as an error.
func (c *Call) receive() (Kind, []byte, error) {
	kind, payload, err := c.conn.Receive()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, nil, ErrBroken
	}
	if err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrBroken, err)
	}
	if kind != Failed {
		return kind, payload, nil
	}
	failure, err := Decode[Failure](payload)
	if err != nil {
		return 0, nil, err
	}
	return 0, nil, &failure
}

// Streams is where a call's bytes come from and go to.
type Streams struct {
	// The input is what Write writes, or else In, or else empty.
	Write    func(io.Writer) error
	In       io.Reader
	Out, Err io.Writer
	// EndOut, if set, is called when a port has closed its side.
	EndOut func()
}

// Run copies the streams until the agent's work has ended, and closes the call. If the input fails,
// the agent is never told that it is complete. A read of In may outlast Run: closing In ends it.
func (c *Call) Run(ctx context.Context, streams Streams) (Exit, error) {
	ctx, end := context.WithCancelCause(ctx)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer c.stream.Close()
	defer end(nil)
	context.AfterFunc(ctx, func() { c.stream.Close() })
	sending.Go(func() { c.sendControls(ctx) })
	go func() {
		if err := c.sendInput(ctx, streams); err != nil {
			end(err)
		}
	}()
	exit, err := c.receiveOutput(streams)
	if err != nil && ctx.Err() != nil {
		return exit, context.Cause(ctx)
	}
	return exit, err
}

func (c *Call) receiveOutput(streams Streams) (Exit, error) {
	for {
		kind, payload, err := c.receive()
		switch {
		case err != nil:
		case kind == Stdout:
			_, err = streams.Out.Write(payload)
		case kind == Stderr:
			_, err = streams.Err.Write(payload)
		case kind == OutputEnd && streams.EndOut != nil:
			streams.EndOut()
		case kind == Consumed && len(payload) == 4:
			c.unconsumed.Add(-int64(binary.BigEndian.Uint32(payload)))
			select {
			case c.consumed <- struct{}{}:
			default:
			}
		case kind == Exited:
			return Decode[Exit](payload)
		}
		if err != nil {
			return Exit{}, err
		}
	}
}

// sendInput returns only an error of the input's source. A failure to send shows in what is received.
func (c *Call) sendInput(ctx context.Context, streams Streams) (err error) {
	input := inputWriter{ctx, c}
	switch {
	case streams.Write != nil:
		err = streams.Write(input)
	case streams.In != nil:
		err = Copy(input, streams.In)
	}
	if err == nil {
		_ = c.conn.Send(InputEnd, nil)
	}
	if errors.Is(err, errNotSent) {
		return nil
	}
	return err
}

var errNotSent = errors.New("the channel has ended")

// inputWriter sends Input as the window allows.
type inputWriter struct {
	ctx  context.Context
	call *Call
}

func (w inputWriter) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, MaxPayload) {
		if !w.call.awaitRoom(w.ctx, len(part)) || w.call.conn.Send(Input, part) != nil {
			return written, errNotSent
		}
		written += len(part)
	}
	return written, nil
}

// Copy is io.Copy with a buffer that starts small, and grows to a whole frame only for a busy stream.
func Copy(to io.Writer, from io.Reader) error {
	for buffer := make([]byte, 4<<10); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if n == len(buffer) && n < MaxPayload {
			buffer = make([]byte, min(4*n, MaxPayload))
		}
	}
}

// awaitRoom takes n bytes of the window. It reports false if ctx ends first.
func (c *Call) awaitRoom(ctx context.Context, n int) bool {
	for c.unconsumed.Load()+int64(n) > Window {
		select {
		case <-c.consumed:
		case <-ctx.Done():
			return false
		}
	}
	c.unconsumed.Add(int64(n))
	return true
}

// sendControls sends pings and what is queued. A failure shows in what is received.
func (c *Call) sendControls(ctx context.Context) {
	for ticks := time.Tick(pingInterval); ; {
		select {
		case frame := <-c.controls:
			_ = c.conn.Send(frame.kind, frame.payload)
		case <-ticks:
			_ = c.conn.Send(Ping, nil)
		case <-ctx.Done():
			return
		}
	}
}

// Signal sends a signal, by its number on Linux, to the command's process group. It does not wait.
func (c *Call) Signal(number int) { c.queue(control{Signal, []byte{byte(number)}}) }

// Resize changes the size of the command's terminal. It does not wait.
func (c *Call) Resize(size Size) { c.queue(control{Resize, Encode(size)}) }

// queue drops the frame if the connection has stalled.
func (c *Call) queue(frame control) {
	select {
	case c.controls <- frame:
	default:
	}
}

// ErrTooMuchOutput is the error of a Capture that is full.
var ErrTooMuchOutput = errors.New("there is too much output")

// Capture keeps output in memory, up to a limit.
type Capture struct {
	Limit int
	// Truncate drops what is beyond the limit, where the default is to fail.
	Truncate bool
	kept     bytes.Buffer
}

func (c *Capture) Write(p []byte) (int, error) {
	room := c.Limit - c.kept.Len()
	if len(p) > room && !c.Truncate {
		return 0, ErrTooMuchOutput
	}
	c.kept.Write(p[:min(len(p), room)])
	return len(p), nil
}

// Bytes returns the output.
func (c *Capture) Bytes() []byte { return c.kept.Bytes() }

// Query makes a call whose output is one JSON value, and closes stream.
func Query[T Usage | []Process](ctx context.Context, stream io.ReadWriteCloser, action Action) (answer T, err error) {
	call, err := Begin(ctx, stream, Request{Action: action})
	if err != nil {
		return answer, err
	}
	output := &Capture{Limit: 8 << 20}
	if _, err := call.Run(ctx, Streams{Out: output, Err: io.Discard}); err != nil {
		return answer, err
	}
	return Decode[T](output.Bytes())
}
