package proxy

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
)

// onEveryPath runs a test on each way to the app, with a client of HTTP/1.1 and of HTTP/2.
func onEveryPath(t *testing.T, test func(*testing.T, *fixture, *http.Client)) {
	for _, h2 := range []bool{false, true} {
		t.Run(fmt.Sprint("h2=", h2), func(t *testing.T) {
			onEveryWay(t, func(t *testing.T, f *fixture) { test(t, f, f.client(h2)) })
		})
	}
}

func TestAReplayedBodyArrivesWholeOrNotAtAll(t *testing.T) {
	payload := make([]byte, message.MaxReplay+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	onEveryPath(t, func(t *testing.T, f *fixture, client *http.Client) {
		var deliveries atomic.Int64
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Fly-Replay-Src") == "" {
				if r.Header.Get("Read-First") != "" {
					_, _ = io.Copy(io.Discard, r.Body)
				}
				w.Header().Set("Fly-Replay", `state="a;b"`)
				http.Error(w, "not for the visitor", http.StatusConflict)
				return
			}
			deliveries.Add(1)
			sum := sha256.New()
			_, _ = io.Copy(sum, r.Body)
			fmt.Fprintf(w, "%s %s %x", r.RequestURI, r.Header.Get("Fly-Replay-Src"), sum.Sum(nil))
		})
		for _, c := range []struct {
			size               int
			chunked, readFirst bool
			refusal            string
		}{
			{size: 0}, {size: 10}, {size: 300_000}, {size: 300_000, chunked: true}, {size: 10_000_000, chunked: true, readFirst: true},
			{size: message.MaxReplay, readFirst: true},
			{size: message.MaxReplay + 1, readFirst: true, refusal: "replay_too_large"},
			{size: message.MaxReplay + 1, chunked: true, readFirst: true, refusal: "replay_too_large"},
		} {
			var body io.Reader = bytes.NewReader(payload[:c.size])
			if c.chunked {
				body = struct{ io.Reader }{body}
			}
			before := deliveries.Load()
			resp, text := f.send(client, http.MethodPost, "/a%2Fb//c?x=%20;y", body, "Read-First", map[bool]string{true: "yes"}[c.readFirst])
			Equal(t, fmt.Sprintf("the error for %+v", c), resp.Header.Get("Rouse-Error"), c.refusal)
			if c.refusal != "" {
				Equal(t, "deliveries", deliveries.Load(), before)
			} else {
				Contains(t, text, "/a%2Fb//c?x=%20;y instance=m;region=far;t=", fmt.Sprintf(`;state="a;b" %x`, sha256.Sum256(payload[:c.size])))
			}
		}
	})
}

func TestAReplayThatLeadsNowhereEndsInANamedErrorOrAFallback(t *testing.T) {
	onEveryPath(t, func(t *testing.T, f *fixture, client *http.Client) {
		var visits atomic.Int64
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			visits.Add(1)
			if failed := r.Header.Get("Fly-Replay-Failed"); failed != "" && r.URL.Path != "/stubborn" {
				fmt.Fprint(w, failed)
			} else {
				w.Header().Set("Fly-Replay", r.Header.Get("Order"))
			}
		})
		for _, c := range []struct {
			path, order, want string
			visits            int64
		}{
			{"/", "state=again", "replay_loop: ", 1 + maxReplays},
			{"/", "region=syd", "no_candidate: ", 1},
			{"/", "elsewhere=true", "no_candidate: ", 1},
			{"/", "app=none", "no_candidate: ", 1},
			{"/", "region", "bad_replay: ", 1},
			{"/", `region="syd,sa";fallback=force_self`, `app=app;region="syd,sa";replay_source=m;reason=no_candidate;elapsed_ms=`, 2},
			{"/stubborn", "instance=gone;fallback=prefer_self", "replay_loop: ", 2},
		} {
			visits.Store(0)
			resp, text := f.send(client, http.MethodGet, c.path, nil, "Order", c.order, "Fly-Replay-Failed", "forged")
			Contains(t, text, c.want)
			Equal(t, "visits for "+c.order, visits.Load(), c.visits)
			Equal(t, "the order, to the visitor", resp.Header.Get("Fly-Replay")+resp.Header.Get("Rouse-Source"), "")
		}
	})
}
