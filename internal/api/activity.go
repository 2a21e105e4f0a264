package api

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"rouse/internal/history"
	"rouse/internal/machine"
	"rouse/internal/tasks"
)

// ActivityPath is the same between nodes.
const ActivityPath = "/v1/activity"

const (
	defaultWakes = 50
	maxWakes     = 1000
)

// Activity is what the nodes have seen since they started, as far back as they keep it.
type Activity struct {
	// Wakes is newest first, and Latencies oldest first.
	Wakes     []machine.Trace     `json:"wakes"`
	Latencies []machine.Latencies `json:"latencies"`
	// FirstBucketMS and IntervalMS give the shape of Latencies.
	FirstBucketMS float64 `json:"first_bucket_ms"`
	IntervalMS    int64   `json:"interval_ms"`
	// Silent names the nodes that are left out, since they did not answer.
	Silent []string `json:"silent"`
}

// chosenApp returns the one in the query or else the token's, or nothing for all.
func (s *Server) chosenApp(r *http.Request) (string, error) {
	app := cmp.Or(r.URL.Query().Get("app"), tokenOf(r).App)
	if !covers(tokenOf(r), app) {
		return "", forbidden(tokenOf(r))
	} else if _, err := s.Fleet.App(app); app != "" && err != nil {
		return "", err
	}
	return app, nil
}

func (s *Server) activity(r *http.Request) (Activity, error) {
	app, refused := s.chosenApp(r)
	limit, err := queryInt(r, "limit", defaultWakes, maxWakes)
	if err := cmp.Or(refused, err); err != nil {
		return Activity{}, err
	}
	all, uri := s.activityOf(app, limit), ActivityPath+"?"+url.Values{"app": {app}, "limit": {strconv.Itoa(limit)}}.Encode()
	var mu sync.Mutex
	tasks.Each(slices.DeleteFunc(s.Fleet.Peers(), func(p machine.Peer) bool { return p.Name == s.Fleet.Self }), func(p machine.Peer) error {
		ctx, cancel := s.Fleet.Briefly(r.Context(), p.Name)
		defer cancel()
		theirs, err := askNode[Activity](ctx, s, p.Name, http.MethodGet, uri, nil)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			all.Silent = append(all.Silent, p.Name)
		}
		all.Wakes, all.Latencies = append(all.Wakes, theirs.Wakes...), history.Merge(append(all.Latencies, theirs.Latencies...))
		return nil
	})
	slices.SortStableFunc(all.Wakes, func(a, b machine.Trace) int { return b.At.Compare(a.At) })
	if chosen, err := s.Fleet.App(app); err == nil { // not those of an earlier app of that name
		all.Wakes = slices.DeleteFunc(all.Wakes, func(t machine.Trace) bool { return t.At.Before(chosen.CreatedAt) })
		all.Latencies = slices.DeleteFunc(all.Latencies, func(l machine.Latencies) bool { return l.At.Before(chosen.CreatedAt) })
	}
	slices.Sort(all.Silent)
	all.Wakes = all.Wakes[:min(limit, len(all.Wakes))]
	return all, nil
}

func (s *Server) activityHere(r *http.Request) (Activity, error) {
	limit, err := queryInt(r, "limit", defaultWakes, maxWakes)
	return s.activityOf(r.URL.Query().Get("app"), limit), err
}

func (s *Server) activityOf(app string, limit int) Activity {
	return Activity{
		Wakes: append([]machine.Trace{}, s.Fleet.Gates.Traces(app, limit)...), Latencies: s.Latencies.Of(app), Silent: []string{},
		FirstBucketMS: machine.FirstBucket.Seconds() * 1000, IntervalMS: machine.LatencyInterval.Milliseconds(),
	}
}
