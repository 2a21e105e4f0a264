package proxy

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"testing"

	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

var warmResponse = []byte(toWire.Replace(ok))

// serveWarmApp plays an app that allocates nothing for a request.
func (f *fixture) serveWarmApp() {
	go func() {
		for conn, err := f.backend.Accept(); err == nil; conn, err = f.backend.Accept() {
			go func() {
				defer conn.Close()
				for buffer := make([]byte, 4096); ; {
					n, err := conn.Read(buffer)
					if err != nil {
						return
					}
					if bytes.HasSuffix(buffer[:n], []byte("\r\n\r\n")) {
						_, _ = conn.Write(warmResponse)
					}
				}
			}()
		}
	}()
}

// warmHTTP1 returns a GET over HTTP/1.1 that allocates nothing.
func (f *fixture) warmHTTP1() func() {
	visitor := f.visit("")
	request := []byte(toWire.Replace(get))
	answer := make([]byte, len(warmResponse))
	return func() {
		_, _ = visitor.conn.Write(request)
		if _, err := io.ReadFull(visitor.conn, answer); err != nil || !bytes.Equal(answer, warmResponse) {
			f.t.Fatalf("got %q and %v", answer, err)
		}
	}
}

// warmHTTP2 returns so many concurrent GETs over HTTP/2 and TLS, which allocate nothing.
func (f *fixture) warmHTTP2(front secureFront, streams int) func() {
	conn, err := tls.Dial("tcp", front.addr, &tls.Config{ServerName: "app.test", RootCAs: front.Roots, NextProtos: []string{"h2"}})
	Check(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	var out, block bytes.Buffer
	out.WriteString(xhttp2.ClientPreface)
	framer := xhttp2.NewFramer(&out, nil)
	encoder := hpack.NewEncoder(&block)
	in := bufio.NewReader(conn)
	Check(f.t, framer.WriteSettings())
	Check(f.t, framer.WriteWindowUpdate(0, 1<<30))
	fields := []hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "https"}, {Name: ":authority", Value: "app.test"}, {Name: ":path", Value: "/"}}
	id := uint32(1)
	frame := make([]byte, 1024)
	return func() {
		for range streams {
			block.Reset()
			for _, field := range fields {
				_ = encoder.WriteField(field)
			}
			_ = framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true})
			id += 2
		}
		_, _ = out.WriteTo(conn)
		for answered := 0; answered < streams; {
			_, err := io.ReadFull(in, frame[:9])
			kind := xhttp2.FrameType(frame[3])
			payload := frame[9:][:binary.BigEndian.Uint32(frame)>>8]
			if err == nil {
				_, err = io.ReadFull(in, payload)
			}
			if err != nil || kind == xhttp2.FrameRSTStream || kind == xhttp2.FrameData && len(payload) > 0 && string(payload) != "ok" {
				f.t.Errorf("got a %v with %q, and %v", kind, payload, err)
				return
			}
			if kind == xhttp2.FrameData && xhttp2.Flags(frame[4]).Has(xhttp2.FlagDataEndStream) {
				answered++
			}
		}
	}
}

func newWarmFixture(t testing.TB, twoHops bool) (*fixture, secureFront) {
	f := newLoneFixture(t, asHost)
	f.configure(machine.Config{Services: []machine.Service{{Ports: []machine.Port{{Port: 80, Handlers: []string{"http"}}, {Port: 443, Handlers: []string{"tls", "http"}}}}}})
	f.serveWarmApp()
	edge := f.proxy
	if twoHops {
		edge = f.behindEdge(nil)
	}
	return f, f.serveTLSOn(edge)
}

func TestAWarmRequestAllocatesAlmostNothing(t *testing.T) {
	for _, c := range []struct {
		name           string
		http2, twoHops bool
		// The Framer makes one for each HEADERS, and crypto/tls one for each read, the client's too.
		// Under the race detector, pools drop a quarter of what they are given.
		most, mostRaced float64
	}{
		{name: "HTTP/1.1"},
		{name: "HTTP/2", http2: true, most: 3, mostRaced: 8},
		{name: "HTTP/1.1 through an edge", twoHops: true, most: 2, mostRaced: 13},
		{name: "HTTP/2 through an edge", http2: true, twoHops: true, most: 5, mostRaced: 18},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, front := newWarmFixture(t, c.twoHops)
			request := f.warmHTTP1()
			if c.http2 {
				request = f.warmHTTP2(front, 1)
			}
			for range 100 {
				request()
			}
			if Raced() {
				c.most = c.mostRaced
			}
			if got := testing.AllocsPerRun(1000, request); got > c.most {
				t.Errorf("a request makes %v allocations, want at most %v", got, c.most)
			}
		})
	}
}

// BenchmarkBrowserPath is for profiles, such as that of -mutexprofile. Each operation is four
// concurrent requests on one of 8 connections for each core. The client and the app run in the same process.
func BenchmarkBrowserPath(b *testing.B) {
	for name, twoHops := range map[string]bool{"node": false, "edge-and-host": true} {
		b.Run(name, func(b *testing.B) {
			f, front := newWarmFixture(b, twoHops)
			b.SetParallelism(8)
			b.RunParallel(func(pb *testing.PB) {
				for requests := f.warmHTTP2(front, 4); pb.Next() && !b.Failed(); {
					requests()
				}
			})
		})
	}
}
