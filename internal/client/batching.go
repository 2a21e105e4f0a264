package client

import (
	"cmp"
	"io"
	"net/http"
	"sync"
)

// batcher makes one write of each message that a client sends on a WebSocket. The library masks
// a message 4 KiB at a time, and a system call for each would halve the rate of an upload.
type batcher struct {
	transport http.RoundTripper
	io.ReadWriteCloser

	mu       sync.Mutex // guards the rest, and orders writes
	batching bool
	batch    []byte
}

// RoundTrip puts the batcher in place of the connection that an upgrade returns.
func (b *batcher) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded {
		b.ReadWriteCloser = conn
		resp.Body = b
	}
	return resp, nil
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.batching {
		return b.ReadWriteCloser.Write(p)
	}
	b.batch = append(b.batch, p...)
	return len(p), nil
}

func (b *batcher) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batching = true
	b.batch = b.batch[:0]
}

func (b *batcher) flush() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batching = false
	_, err := b.ReadWriteCloser.Write(b.batch)
	return err
}

// batchedStream is a WebSocket's stream over a batcher. Its writes must not overlap.
type batchedStream struct {
	io.ReadWriteCloser
	conn *batcher
}

func (s batchedStream) Write(p []byte) (int, error) {
	s.conn.begin()
	n, err := s.ReadWriteCloser.Write(p)
	return n, cmp.Or(err, s.conn.flush())
}
