package apiserver

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/cmd/internal/fleet"
	"rouse/cmd/internal/history"
	"rouse/gossip"
	"rouse/hostd"
	"rouse/hostd/hostdtest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup"
)

// oneAppsView is what the dashboard asks for one app, besides logs, and the overview of that app.
var oneAppsView = []string{"/v1/hosts", "/v1/status?app=app-0", "/v1/activity?app=app-0", "/v1/overview?app=app-0&only=true"}

// unobserved is a gossip.Observer that ignores every change.
type unobserved struct{}

func (unobserved) SetPeers([]cluster.Member)             {}
func (unobserved) SetRoundTrip(string, time.Duration)    {}
func (unobserved) SetMachines(string, []cluster.Listing) {}
func (unobserved) SetDomain(cluster.Domain)              {}
func (unobserved) RemoveDomain(string)                   {}

// serverWithApps returns the API of a node whose view has so many apps, with a machine each. The machine of app-0 is real.
func serverWithApps(t testing.TB, apps int) *Server {
	logger := slog.New(slog.DiscardHandler)
	node := cluster.Node{Name: "host-1", Region: "local", Host: true}
	view, err := gossip.Open(gossip.Options{Dir: t.TempDir(), Name: node.Name, Logger: logger, Metrics: prometheus.NewRegistry()})
	Check(t, err)
	driver := hostdtest.NewDriver(t, nil)
	host := hostdtest.Open(t, hostd.Options{FakeDriver: driver})
	config := machine.Config{Image: driver.PinImage("app"), Services: []machine.Service{{}}}
	created, err := host.Create(cluster.Order{App: "app-0", Config: config})
	Check(t, err)
	view.Publish(created)
	for i := 1; i < apps; i++ {
		spec := &machine.Spec{ID: machine.NewID(), App: fmt.Sprint("app-", i), Region: node.Region, Config: config}
		view.Publish(machine.Status{Spec: spec, State: machine.Suspended})
	}
	Check(t, view.Start(t.Context(), node, unobserved{}, nil))
	t.Cleanup(func() { Check(t, view.Close()) })
	Equal(t, "the apps in the view", len(view.Apps()), apps)
	gates := wakeup.NewGates(wakeup.Options{Logger: logger, Metrics: prometheus.NewRegistry()})
	t.Cleanup(gates.Close)
	return &Server{
		Fleet:     &fleet.Fleet{Cluster: view, Self: node.Name, Host: host, Gates: gates},
		AppURL:    func(app string) string { return "http://" + app + ".localhost" },
		Latencies: &history.Latencies{},
		Logger:    logger,
	}
}

// viewer returns a function that makes the requests of one app's view as an admin.
func viewer(t testing.TB, s *Server) func() {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		if r.handler != nil {
			mux.Handle(r.pattern, r.handler)
		}
	}
	ctx := context.WithValue(t.Context(), tokenKey{}, cluster.Token{Scope: cluster.ScopeAdmin})
	return func() {
		for _, path := range oneAppsView {
			answer := httptest.NewRecorder()
			mux.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
			if answer.Code != http.StatusOK {
				t.Fatalf("%s answered %d: %s", path, answer.Code, answer.Body)
			}
		}
	}
}

// sampleEveryApp returns once the history has a sample for each app.
func sampleEveryApp(t testing.TB, s *Server) {
	buckets := prometheus.ExponentialBuckets(machine.FirstBucket.Seconds(), 2, machine.Buckets-1)
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "durations", Buckets: buckets}, []string{"app"})
	for _, app := range s.Fleet.Apps() {
		durations.WithLabelValues(app.Name).Observe(0.001)
	}
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	following.Go(func() { s.Latencies.Follow(ctx, durations) })
	Eventually(t, "the history has a sample", func() bool { return len(s.Latencies.Of("app-0")) > 0 })
}

func TestOneAppsViewAllocatesNoMoreAmongManyApps(t *testing.T) {
	few := testing.AllocsPerRun(20, viewer(t, serverWithApps(t, 20)))
	many := testing.AllocsPerRun(20, viewer(t, serverWithApps(t, 1000)))
	if many > 1.5*few {
		t.Errorf("the view takes %.0f allocations among 1,000 apps, and %.0f among 20", many, few)
	}
}

// BenchmarkOneAppsView takes turns between two nodes, so that noise falls on both alike.
func BenchmarkOneAppsView(b *testing.B) {
	var views []func()
	for _, apps := range []int{20, 20_000} {
		s := serverWithApps(b, apps)
		sampleEveryApp(b, s)
		views = append(views, viewer(b, s))
	}
	var spent [2]time.Duration
	for b.Loop() {
		for i, view := range views {
			began := time.Now()
			view()
			spent[i] += time.Since(began)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent[0].Microseconds())/float64(b.N), "µs/among-20")
	b.ReportMetric(float64(spent[1].Microseconds())/float64(b.N), "µs/among-20000")
	b.ReportMetric(spent[1].Seconds()/spent[0].Seconds(), "ratio")
}
