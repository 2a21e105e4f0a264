package loadgen

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http2/hpack"

	"rouse/internal/lab/example"
	"rouse/loadtest/internal/h2client"
)

var errBodyCorrupted = errors.New("the body was corrupted")

// Body is a large body, which goes over HTTP/2 and TLS on a connection of its own. The time
// that it takes runs from the request to the answer's last byte, and so leaves the handshake out.
type Body struct {
	size int
	sum  uint32
}

// NewBody returns one of size bytes.
func NewBody(size int) Body {
	sum, _ := example.Sum(&example.Filler{Left: size}) // a Filler cannot fail
	return Body{size, sum}
}

// Download gets the body from the app, and checks its sum.
func (b Body) Download(ctx context.Context, edge Edge, app App) (time.Duration, error) {
	sum := crc32.NewIEEE()
	request := h2client.Request{Method: http.MethodGet, Path: fmt.Sprint(example.BytesPath, "?", b.size), Fields: plainFields}
	took, err := b.transfer(ctx, edge, app, &h2client.Stream{Request: request, Sink: sum})
	if err == nil && sum.Sum32() != b.sum {
		return 0, errBodyCorrupted
	}
	return took, err
}

// Upload sends the body to the app, and checks the sum that the app found.
func (b Body) Upload(ctx context.Context, edge Edge, app App) (time.Duration, error) {
	e := newExchange()
	e.Request = h2client.Request{
		Method:   http.MethodPost,
		Path:     example.BytesPath,
		Fields:   []hpack.HeaderField{{Name: "content-length", Value: strconv.Itoa(b.size)}},
		Body:     &example.Filler{Left: b.size},
		BodySize: b.size,
	}
	took, err := b.transfer(ctx, edge, app, &e.Stream)
	if err == nil && e.response.String() != fmt.Sprint(b.sum) {
		return 0, errBodyCorrupted
	}
	return took, err
}

func (b Body) transfer(ctx context.Context, edge Edge, app App, s *h2client.Stream) (time.Duration, error) {
	const slowestRate = 2_000_000 // bytes a second
	dialer := edge.dialer(app)
	dialer.ReadBuffer = 256 << 10
	conn, err := dialer.Dial(ctx, time.Now().Add(time.Minute+time.Duration(b.size/slowestRate)*time.Second))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	began := time.Now()
	if err := conn.Do(s); err != nil {
		return 0, err
	}
	return time.Since(began), checkStatus(s)
}
