package http2

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

func TestResponsesThatGatherDuringAWriteShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 50
		var writes atomic.Int64
		var blocked atomic.Bool
		unblock := make(chan struct{})
		client := connect(t, serverOptions(repeatTarget(10)), 1, func(int, []byte) {
			if blocked.Load() {
				writes.Add(1)
				<-unblock
			}
		})
		synctest.Wait()
		blocked.Store(true)
		var asked []*Stream
		for range streams {
			asked = append(asked, ask(t, client, "/a"))
		}
		synctest.Wait()
		close(unblock)
		for _, s := range asked {
			text, err := answer(s)
			Check(t, err)
			Equal(t, "the answer", text, "aaaaaaaaaa")
		}
		if n := writes.Load(); n > 2 {
			t.Errorf("%d responses took %d writes, want the one that was blocked and one more", streams, n)
		}
	})
}

func TestBulkTakesTurnsOnASlowConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 2_000_000
		var wire []byte
		opts := serverOptions(repeatTarget(size))
		opts.Window = 2 * size
		client := connect(t, opts, 1, func(_ int, p []byte) {
			time.Sleep(time.Millisecond)
			wire = append(wire, p...)
		})
		for _, s := range []*Stream{ask(t, client, "/a"), ask(t, client, "/b"), ask(t, client, "/c")} {
			text, err := answer(s)
			Check(t, err)
			Equal(t, "the answer's size", len(text), size)
		}
		synctest.Wait()
		for _, letter := range []string{"a", "b", "c"} {
			if share := bytes.Count(wire[:len(wire)/2], []byte(letter)); share < size*4/10 {
				t.Errorf("halfway through, %s had sent %d of %d bytes", letter, share, size)
			}
		}
	})
}

func TestBulkWaitsForWhatItsStreamSentOnTheMainLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 300_000
		var onBulk atomic.Int64
		opts := serverOptions(repeatTarget(size))
		opts.BetweenNodes = true
		client := connect(t, opts, 2, func(lane int, p []byte) {
			if lane == 0 {
				time.Sleep(time.Second)
			} else {
				onBulk.Add(int64(len(p)))
			}
		})
		text, err := answer(ask(t, client, "/a"))
		Check(t, err)
		Equal(t, "the answer is whole", text == strings.Repeat("a", size), true)
		Equal(t, "it took the bulk lane", onBulk.Load() > size-smallBody, true)
	})
}

func TestAWindowGrowsOnlyForAQuickReaderAndWithinItsBudget(t *testing.T) {
	const budgetSize = 1 << 20
	read := func(w *receiveWindow, now *socket.Instant, pause time.Duration) {
		for range 200 {
			*now = now.Add(pause)
			n := min(w.left, largeChunk)
			w.left -= n
			w.drained = true
			w.read(n, *now)
			w.charge(0)
			Equal(t, "the window's parts", w.left+w.unacked, w.size)
		}
	}
	now := socket.Now()
	w := &receiveWindow{size: defaultWindow, left: defaultWindow, memory: message.NewMemoryBudget(budgetSize)}
	read(w, &now, time.Second)
	Equal(t, "the window of a slow reader, whose first read is quick", w.size, 2*defaultWindow)
	read(w, &now, time.Millisecond)
	Equal(t, "the window of a quick one", w.size, 8*defaultWindow)
	Equal(t, "what it is charged", w.memory.Used(), 7*defaultWindow)
	read(w, &now, 2*slowRead)
	Equal(t, "the window once it has slowed down", fmt.Sprint(w.size, w.memory.Used()), fmt.Sprint(defaultWindow, 0))
}

func TestAConnectionKeepsNoGoroutinesForIdleStreamsAndEndsWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server atomic.Pointer[Server]
		opts := serverOptions(func(s *Stream, req *message.Request) {
			server.Store(s.conn.server)
			echo(s, req)
		})
		opts.HeadTimeout = time.Minute
		opts.IdleTimeout = time.Minute
		client := connect(t, opts, 1, noTap)
		workers := func() int {
			synctest.Wait()
			srv := server.Load()
			srv.mu.Lock()
			defer srv.mu.Unlock()
			return len(srv.workers)
		}
		for range 2 * busyCount {
			_, err := answer(ask(t, client, "/"))
			Check(t, err)
		}
		Equal(t, "a busy connection keeps a goroutine", workers() > 0, true)
		time.Sleep(parkTime)
		Equal(t, "goroutines after a pause", workers(), 0)
		Equal(t, "it takes streams", client.Usable(), true)
		time.Sleep(time.Minute)
		Equal(t, "it takes streams after the idle timeout", client.Usable(), false)
	})
}

func TestAPeerThatAnswersNoPingIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gone atomic.Bool
		never := make(chan struct{})
		defer close(never)
		opts := serverOptions(func(*Stream, *message.Request) { <-never })
		opts.PingAfter = time.Minute
		client := connect(t, opts, 1, func(int, []byte) {
			if gone.Load() {
				<-never
			}
		})
		var failed atomic.Bool
		var waiting sync.WaitGroup
		s := ask(t, client, "/")
		waiting.Go(func() {
			_, err := s.ReadResponse()
			Equal(t, "the stream's end", err, message.ErrNoAnswer)
			failed.Store(true)
		})
		time.Sleep(10*time.Minute + time.Second)
		Equal(t, "a silent stream has failed while pings are answered", failed.Load(), false)
		gone.Store(true)
		waiting.Wait()
	})
}

// panickyCodec fails at each response.
type panickyCodec struct{ *hpackCodec }

func (panickyCodec) DecodeResponse([]byte, *message.Response, bool) error { panic("a bug") }

func TestAPanicCostsOnlyItsConnection(t *testing.T) {
	panics := make(chan string, 1)
	opts := serverOptions(echo)
	opts.OnPanic = func(value string) { panics <- value }
	client := connect(t, opts, 1, noTap)
	client.mu.Lock()
	client.opts.Codec = panickyCodec{newHPACK()}
	client.unlock()
	_, err := answer(ask(t, client, "/"))
	Equal(t, "the stream's end", err, message.ErrNoAnswer)
	Equal(t, "the panic", <-panics, "a bug")
}

func TestADrainedLinkDeliversABulkTailLongAfterItsMainLaneHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 200_000
		opts := serverOptions(repeatTarget(size))
		opts.BetweenNodes = true
		opts.Window = 2 * size
		opts.PingAfter = time.Minute
		opts.Closing = func() bool { return true }
		client := connect(t, opts, 2, func(lane int, _ []byte) {
			if lane == 1 {
				time.Sleep(2 * lingerTime)
			}
		})
		text, err := answer(ask(t, client, "/a"))
		Check(t, err)
		Equal(t, "the answer's size", len(text), size)
	})
}

func TestAResponseThatHasAllArrivedIsChargedUntilItIsRead(t *testing.T) {
	w := &receiveWindow{memory: message.NewMemoryBudget(1 << 20), grown: 1000, ended: true}
	for _, c := range []struct{ buffered, charged int }{{5000, 1000}, {300, 300}, {0, 0}} {
		w.charge(c.buffered)
		Equal(t, fmt.Sprint("the charge with ", c.buffered, " bytes unread"), w.memory.Used(), int64(c.charged))
	}
}
