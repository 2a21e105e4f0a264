package proxy

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const firstWindow = 65535

// fillWindow sends as much as a new stream may.
func (c *frames) fillWindow(id uint32) (err error) {
	const frameSize = 16 << 10
	for left := firstWindow; left > 0 && err == nil; left -= frameSize {
		err = c.WriteData(id, false, make([]byte, min(left, frameSize)))
	}
	return err
}

func TestHeldUploadsStayWithinTheBudgetAndBlockNoOtherApp(t *testing.T) {
	const uploads = 200
	f := newFixture(t)
	f.addOtherApp()
	f.setState(machine.Starting)
	client := f.client(true)
	body := &zeros{}
	for range uploads {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://app.test/", body)
		Check(t, err)
		go func() { _, _ = client.Do(req) }() //nolint:bodyclose // it gets no response
		Eventually(t, "the connection is open, for all to share", func() bool { return f.metric(held) > 0 })
	}
	f.awaitMetric(held, uploads)
	f.awaitMetric("rouse_proxy_body_bytes", uploads*firstWindow)

	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://app.test/", strings.NewReader(strings.Repeat("x", 5_000_000)))
	Check(t, err)
	req.Host = "other.test" // on the same connection
	_, text := f.do(client, req)
	Equal(t, "what the other app got", text, "5000000")
	f.awaitMetric("rouse_proxy_connections", 1+uploads)
	f.awaitMetric("rouse_proxy_body_bytes", uploads*firstWindow)
}

func TestAStreamWhoseWindowIsShutHoldsUpNoOther(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			size := map[string]int{"/large": 20 << 20, "/small": 10}[r.URL.Path]
			_, _ = w.Write(make([]byte, size))
		})
		client := f.visitWithFrames()
		Check(t, client.WriteWindowUpdate(0, 1<<30))
		for range 10 {
			id, err := client.open(true, "GET", "/large")
			Check(t, err)
			Equal(t, "what a stream's window lets through", len(client.data(id, firstWindow)), firstWindow)
		}
		id, err := client.open(true, "GET", "/small")
		Check(t, err)
		Equal(t, "the small response", len(client.data(id, 100)), 10)
	})
}

func TestFloodsCostOnlyTheirConnections(t *testing.T) {
	for name, c := range map[string]struct {
		code  string
		flood func(c *frames, held uint32, round int) error
	}{
		"pings":          {"frame_flood", func(c *frames, _ uint32, _ int) error { return c.WritePing(false, [8]byte{}) }},
		"settings":       {"frame_flood", func(c *frames, _ uint32, _ int) error { return c.WriteSettings() }},
		"empty data":     {"frame_flood", func(c *frames, held uint32, _ int) error { return c.WriteData(held, false, nil) }},
		"window updates": {"frame_flood", func(c *frames, _ uint32, _ int) error { return c.WriteWindowUpdate(0, 1) }},
		"priorities":     {"frame_flood", func(c *frames, _ uint32, _ int) error { return c.WritePriority(99, xhttp2.PriorityParam{}) }},
		"unknown frames": {"frame_flood", func(c *frames, _ uint32, _ int) error { return c.WriteRawFrame(0xf0, 0, 0, nil) }},
		"frames between data that is thrown away": {"frame_flood", func(c *frames, held uint32, round int) error {
			if round == 0 {
				return c.WriteRSTStream(held, xhttp2.ErrCodeCancel)
			}
			return errors.Join(c.WriteData(held, false, []byte("x")), c.WriteWindowUpdate(0, 1))
		}},
		"continuations": {"frame_flood", func(c *frames, _ uint32, round int) error {
			if round == 0 {
				return c.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 3, BlockFragment: []byte{0x82}})
			}
			return c.WriteContinuation(3, false, nil)
		}},
		"resets that the proxy is made to send": {"reset_flood", func(c *frames, _ uint32, _ int) error {
			id, err := c.open(true, "GET", "/")
			if err != nil {
				return err
			}
			return c.WriteWindowUpdate(id, 1<<31-1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addOtherApp()
			f.setState(machine.Starting)
			client := f.visitWithFrames()
			first, err := client.open(false, "POST", "/")
			Check(t, err)
			for round := 0; round < 50_000 && err == nil; round++ {
				err = c.flood(client, first, round)
			}
			f.awaitError(c.code)
			f.awaitMetric(held, 0)
			f.visit("GET / HTTP/1.1\nHost: other.test\n\n").expect("HTTP/1.1 200 ")
		})
	}
}

func TestAnUploadThatIgnoresFlowControlIsReset(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Starting)
	client := f.visitWithFrames()
	id, err := client.open(false, "POST", "/")
	Check(t, err)
	Check(t, client.fillWindow(id))
	f.awaitMetric("rouse_proxy_body_bytes", firstWindow)
	Check(t, client.WriteData(id, false, []byte("x")))
	Equal(t, "the stream", client.outcome(id), "reset")
	f.awaitMetric("rouse_proxy_body_bytes", 0)
}
