// Package generator sends HTTP/1.1 load in a closed loop, and checks each answer.
package generator

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/valyala/fasthttp"
)

// grace is how long the last requests get to finish.
const grace = 10 * time.Second

// Load is one burst of identical requests. Each connection sends its next
// request when it has the answer to the last.
type Load struct {
	Addr, Host, Path string
	// Want is the body of a right answer.
	Want        string
	Connections int
	Duration    time.Duration
}

// NewHistogram returns a histogram of latencies in microseconds.
func NewHistogram() *hdrhistogram.Histogram {
	return hdrhistogram.New(1, time.Minute.Microseconds(), 3)
}

// Run returns the latency of every request. One wrong or missing answer is an
// error, since a rate that includes failures says nothing.
func (l Load) Run(ctx context.Context) (*hdrhistogram.Histogram, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end := time.Now().Add(l.Duration)
	var mu sync.Mutex // guards latencies
	latencies := NewHistogram()
	var senders sync.WaitGroup
	for range l.Connections {
		senders.Go(func() {
			err := l.send(ctx, end, func(took time.Duration) {
				mu.Lock()
				defer mu.Unlock()
				_ = latencies.RecordValue(took.Microseconds()) // grace keeps it in range
			})
			if err != nil {
				cancel(fmt.Errorf("a request to %s failed: %w", l.Addr, err))
			}
		})
	}
	senders.Wait()
	return latencies, context.Cause(ctx)
}

func (l Load) send(ctx context.Context, end time.Time, record func(time.Duration)) error {
	conn, err := (&net.Dialer{Timeout: grace}).DialContext(ctx, "tcp", l.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetDeadline(end.Add(grace)); err != nil {
		return err
	}
	c := newCaller(conn, l.Host, l.Path, l.Want)
	for sent := time.Now(); sent.Before(end); {
		if err := c.call(); err != nil {
			return err
		}
		now := time.Now()
		record(now.Sub(sent))
		sent = now
	}
	return nil
}

type caller struct {
	conn    net.Conn
	request []byte
	want    string
	answers *bufio.Reader
	answer  fasthttp.Response
}

func newCaller(conn net.Conn, host, path, want string) *caller {
	request := fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: rouse-loadtest\r\nAccept: */*\r\n\r\n", path, host)
	return &caller{conn: conn, request: request, want: want, answers: bufio.NewReader(conn)}
}

func (c *caller) call() error {
	if _, err := c.conn.Write(c.request); err != nil {
		return err
	}
	if err := c.answer.Read(c.answers); err != nil {
		return err
	}
	if c.answer.StatusCode() != fasthttp.StatusOK || string(c.answer.Body()) != c.want {
		return fmt.Errorf("the answer was %d %.200q", c.answer.StatusCode(), c.answer.Body())
	}
	return nil
}
