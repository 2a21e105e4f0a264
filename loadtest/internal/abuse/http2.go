package abuse

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"rouse/internal/lab/example"
)

// streamsPerConnection is below the 250 that a node allows, so that no client waits for a stream.
const streamsPerConnection = 80

// HeldStreams begins POSTs in HTTP/2 without TLS, on few connections, and never sends their bodies.
func HeldStreams(streams int) Abuser {
	return Abuser{clients: streams, attempt: holdStream}
}

func holdStream(ctx context.Context, r *run, client int) {
	body, unsent := io.Pipe()
	// The transport waits for its read of the body, which only the pipe's end can interrupt.
	stopWatching := context.AfterFunc(ctx, func() { _ = unsent.CloseWithError(ctx.Err()) })
	defer stopWatching()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.addr.String()+example.BytesPath, body)
	if err != nil {
		return
	}
	request.Host = r.hostFor(client)
	request.ContentLength = promisedBytes
	response, err := r.streams.transport(ctx, r, client/streamsPerConnection).RoundTrip(request)
	if err == nil {
		response.Body.Close()
	}
}

// streamTransports has a transport for each of a run's connections in HTTP/2. It is safe for concurrent use.
type streamTransports struct {
	mu       sync.Mutex // guards byNumber
	byNumber map[int]*http.Transport
}

// transport returns the transport of that number, whose connections are closed when ctx ends.
func (s *streamTransports) transport(ctx context.Context, r *run, number int) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if existing := s.byNumber[number]; existing != nil {
		return existing
	}
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := r.dial(ctx)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	}
	transport := &http.Transport{DialContext: dial, MaxConnsPerHost: 1, Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	if s.byNumber == nil {
		s.byNumber = map[int]*http.Transport{}
	}
	s.byNumber[number] = transport
	return transport
}

func (s *streamTransports) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, transport := range s.byNumber {
		transport.CloseIdleConnections()
	}
}
