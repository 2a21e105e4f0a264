package peer

import (
	"context"
	"errors"
	"io"
	"net/http"

	"rouse/internal/model/machine"
)

// OpenDuplex makes a call in which both nodes send until one closes. The callee answers with
// AcceptDuplex. The errors are those of Open, and the stream ends with ctx.
//
// The call has a connection of its own: a reader that stalls would otherwise use up the
// window that all calls to the node share.
func (c *Control) OpenDuplex(ctx context.Context, to Target, call Request) (io.ReadWriteCloser, error) {
	conn, err := c.transport.NewClientConn(ctx, "https", ControlPort.Of(to.Addr).String())
	if err != nil {
		return nil, machine.Errorf(machine.ErrUnreachable, "%s cannot be reached: %w", to, err)
	}
	body, sending := io.Pipe()
	receiving, err := send(ctx, conn, to, call, body)
	stream := &duplex{receiving, sending, conn}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

type duplex struct {
	io.Reader
	*io.PipeWriter
	conn *http.ClientConn
}

func (d *duplex) Close() error {
	connErr := d.conn.Close() // first, so that the callee does not take the pipe's end for a whole body
	pipeErr := d.PipeWriter.Close()
	return errors.Join(connErr, pipeErr)
}

// AcceptDuplex answers OpenDuplex. The stream lasts until the handler returns. Its Close only ends a read.
func AcceptDuplex(w http.ResponseWriter, r *http.Request) (io.ReadWriteCloser, error) {
	stream := acceptedDuplex{r.Body, w}
	return stream, http.NewResponseController(w).Flush()
}

type acceptedDuplex struct {
	io.ReadCloser
	w http.ResponseWriter
}

func (d acceptedDuplex) Write(p []byte) (int, error) {
	n, err := d.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(d.w).Flush()
}
