package proxy

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestAnEdgeIsAnnouncedOnlyWhileItCanServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reaches atomic.Bool
		var told []string
		p := &Proxy{}
		began := time.Now()
		p.withdrawal = make(chan struct{})
		p.problem.Store(&errStarting)
		w := &readinessWatch{readiness: &p.readiness, reachesAHost: reaches.Load, logger: slog.New(slog.DiscardHandler), announce: func(on bool) error {
			told = append(told, fmt.Sprint(on, " ", time.Since(began).Round(time.Second)))
			return nil
		}}
		go w.watch()
		for _, phase := range []struct {
			reaches bool
			seconds int
		}{{false, 2}, {true, 1}, {false, 4}, {true, 1}, {false, 10}, {true, 1}} {
			reaches.Store(phase.reaches)
			time.Sleep(time.Duration(phase.seconds)*time.Second + time.Millisecond)
		}
		Check(t, p.Ready())
		p.Withdraw()
		synctest.Wait()
		Equal(t, "the announcements", fmt.Sprint(told), "[true 2s false 13s true 18s false 19s]")
		ErrorContains(t, p.Ready(), "shutting down")
	})
}

func TestAWithdrawnEdgeSaysSoAndStillServes(t *testing.T) {
	f := newFixture(t)
	const check = "GET " + readyPath + " HTTP/1.1\nHost: 192.0.2.1\n\n"
	f.visit(check).expectFailure(http.StatusServiceUnavailable, "not_ready")
	Check(t, f.proxy.Advertise(Anycast{}, func() bool { return true }))
	f.visit(check).expect("HTTP/1.1 200 ")
	f.proxy.Withdraw()
	f.visit(check).expectFailure(http.StatusServiceUnavailable, "not_ready")
	visitor := f.visit(get)
	f.accept().skipHead().send(ok)
	Contains(t, visitor.head(), " 200 ", "Connection: close")
}
