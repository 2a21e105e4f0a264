package loadgen

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http2/hpack"

	"rouse/internal/lab/example"
	"rouse/loadtest/internal/h2client"
)

var errCorrupted = errors.New("the answer is not that to the request")

// plainFields are those that a request has in HTTP/1.1 too.
var plainFields = []hpack.HeaderField{{Name: "user-agent", Value: "rouse-loadtest"}, {Name: "accept", Value: "*/*"}}

// exchange is a stream with a small answer. It is used for one request after another.
type exchange struct {
	h2client.Stream
	response bytes.Buffer
	// want is the right answer, or how that begins.
	want []byte
	// message and body hold a gRPC request.
	message []byte
	body    bytes.Reader
}

func newExchange() *exchange {
	e := &exchange{}
	e.Sink = e
	return e
}

// Write takes a piece of the answer.
func (e *exchange) Write(p []byte) (int, error) {
	if e.response.Len()+len(p) > maxResponseBytes {
		return 0, errCorrupted
	}
	return e.response.Write(p)
}

// workload is a kind of request in HTTP/2.
type workload struct {
	prepare func(e *exchange, app App, id int)
	check   func(e *exchange) error
}

var gets = workload{(*exchange).prepareGet, (*exchange).checkGet}

func (e *exchange) prepareGet(app App, id int) {
	e.response.Reset()
	query := strconv.Itoa(id)
	e.Request = h2client.Request{Method: http.MethodGet, Path: example.CheckPath + "?" + query, Fields: plainFields}
	e.want = append(e.want[:0], app.Name+" "+query+" 0 "...) // 0 is the sum of no body
}

func (e *exchange) checkGet() error {
	if err := checkStatus(&e.Stream); err != nil {
		return err
	}
	if !bytes.HasPrefix(e.response.Bytes(), e.want) {
		return errCorrupted
	}
	return nil
}

func checkStatus(s *h2client.Stream) error {
	if s.Status != "200" {
		return fmt.Errorf("a request went wrong: status %s", s.Status)
	}
	return nil
}

func (e Edge) dialer(app App) h2client.Dialer {
	return h2client.Dialer{Addr: e.Addr, TLS: e.tlsFor(app)}
}

// SaturateStreams returns a ClosedLoop in HTTP/2 over TLS, with that many streams on each connection.
func SaturateStreams(streams int) ClosedLoop { return gets.closedLoop(streams) }

func (w workload) closedLoop(streams int) ClosedLoop {
	return func(ctx context.Context, edge Edge, app App, inFlight int, duration time.Duration) (int, error) {
		end := time.Now().Add(duration)
		connections := (inFlight + streams - 1) / streams
		return sumWorkers(ctx, connections, func(ctx context.Context, index int) (int, error) {
			conn, err := edge.dialer(app).Dial(ctx, end.Add(lastResponseTimeout))
			if err != nil {
				return 0, err
			}
			defer conn.Close()
			loop := streamLoop{workload: w, conn: conn, app: app, nextID: index, idStep: connections}
			return loop.run(min(streams, inFlight-index*streams), end)
		})
	}
}

// streamLoop is one connection's part of a closed loop. No two connections use the same id.
type streamLoop struct {
	workload
	conn           *h2client.Conn
	app            App
	nextID, idStep int
}

// run replaces each stream that ends before end with another.
func (l *streamLoop) run(streams int, end time.Time) (answered int, err error) {
	for range streams {
		if err := l.start(newExchange()); err != nil {
			return 0, err
		}
	}
	for open := streams; open > 0; answered++ {
		ended, err := l.conn.Next()
		if err != nil {
			return answered, err
		}
		e := ended.Sink.(*exchange)
		if err := l.check(e); err != nil {
			return answered, err
		}
		if time.Now().After(end) {
			open--
			continue
		}
		if err := l.start(e); err != nil {
			return answered, err
		}
	}
	return answered, nil
}

func (l *streamLoop) start(e *exchange) error {
	l.prepare(e, l.app, l.nextID)
	l.nextID += l.idStep
	return l.conn.Start(&e.Stream)
}
