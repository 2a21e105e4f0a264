package loadtest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"rouse/internal/example"
)

const (
	steadyInterval = 5 * time.Millisecond
	maxOutstanding = 2000
)

// tally is what became of a steady load's requests.
type tally struct {
	Gets       int `json:"gets"`
	FailedGets int `json:"failed_gets"`
	Posts      int `json:"posts"`
	// LostPosts were answered with an error. The app may have had them, once.
	LostPosts  int `json:"posts_answered_with_an_error"`
	TwicePosts int `json:"posts_delivered_twice"`
}

// steady sends GETs and numbered POSTs in turn, on schedule whatever the answers do.
type steady struct {
	client *http.Client
	url    string
	end    context.CancelFunc
	work   sync.WaitGroup

	mu    sync.Mutex // guards the rest
	tally *tally
	// firstFrom is when each machine first answered.
	firstFrom map[string]time.Time
}

func startSteady(ctx context.Context, edge, app string, t *tally) *steady {
	s := &steady{
		client: &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}},
		url:    "http://" + edge + example.RecordPath, tally: t, firstFrom: map[string]time.Time{},
	}
	sending, end := context.WithCancel(ctx)
	s.end = end
	s.work.Go(func() {
		pace, outstanding := time.NewTicker(steadyInterval), make(chan struct{}, maxOutstanding)
		defer pace.Stop()
		for n := 0; sending.Err() == nil; n++ {
			<-pace.C
			outstanding <- struct{}{}
			s.work.Go(func() {
				s.send(ctx, app, []string{http.MethodGet, http.MethodPost}[n%2], fmt.Sprint(app, "-", n))
				<-outstanding
			})
		}
	})
	return s
}

func (s *steady) send(ctx context.Context, app, method, id string) {
	from, err := s.ask(ctx, app, method, id)
	s.mu.Lock()
	defer s.mu.Unlock()
	sent, failed := &s.tally.Gets, &s.tally.FailedGets
	if method == http.MethodPost {
		sent, failed = &s.tally.Posts, &s.tally.LostPosts
	}
	if *sent++; err != nil {
		*failed++
	} else if s.firstFrom[from].IsZero() {
		s.firstFrom[from] = time.Now()
	}
}

func (s *steady) ask(ctx context.Context, app, method, id string) (machine string, err error) {
	req, err := http.NewRequestWithContext(ctx, method, s.url+"?"+id, nil)
	if err != nil {
		return "", err
	}
	req.Host = app + ".localhost"
	resp, err := s.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return string(body), err
}

// await returns when a machine first answered.
func (s *steady) await(ctx context.Context, machine string) (time.Time, error) {
	for deadline := time.Now().Add(time.Minute); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		s.mu.Lock()
		at := s.firstFrom[machine]
		s.mu.Unlock()
		if !at.IsZero() {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("machine %s did not answer within a minute", machine)
}

// stop waits for the requests that are under way.
func (s *steady) stop() {
	s.end()
	s.work.Wait()
	s.client.CloseIdleConnections()
}

// countTwice reads the file in which the app recorded the POSTs that it had.
func (t *tally) countTwice(record string) error {
	text, err := os.ReadFile(record)
	seen := map[string]bool{}
	for id := range strings.Lines(string(text)) {
		if seen[id] {
			t.TwicePosts++
		}
		seen[id] = true
	}
	if err == nil && len(seen) < t.Posts-t.LostPosts {
		err = fmt.Errorf("the app had %d POSTs, and %d were answered", len(seen), t.Posts-t.LostPosts)
	}
	return err
}

func (t *tally) writeText(w io.Writer) {
	fmt.Fprintf(w, "Of %d GETs, %d failed. Of %d POSTs, %d were delivered twice, and %d got an error.\n",
		t.Gets, t.FailedGets, t.Posts, t.TwicePosts, t.LostPosts)
}
