package apiserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// scrapeTimeout is below Prometheus's default, so that one slow machine or host does not fail a whole scrape.
const scrapeTimeout = 8 * time.Second

// scrapeHere answers with the metrics of this host's machines: of the app in the path, or of all.
func (s *Server) scrapeHere(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	s.Fleet.Host.ScrapeApps(ctx, r.PathValue("app"), metricsWriter(w))
}

// scrapeApp answers with the metrics of an app's machines on all hosts.
func (s *Server) scrapeApp(w http.ResponseWriter, r *http.Request) {
	app, err := s.Fleet.App(r.PathValue("app"))
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	emit := metricsWriter(w)
	scraped := slices.DeleteFunc(s.Fleet.Machines(app.Name), func(m cluster.Listing) bool {
		return m.Config.Metrics == nil || m.State != machine.Started
	})
	tasks.Each(hostsOf(scraped), func(host string) error {
		if host == s.Fleet.Self {
			s.Fleet.Host.ScrapeApps(ctx, app.Name, emit)
		} else if err := s.scrapeOn(ctx, host, app.Name, emit); err != nil {
			emit(fmt.Appendf(nil, "# host %s: %.300q\n", host, err.Error()))
		}
		return nil
	})
}

// scrapeOn emits only whole lines, whenever the host's answer breaks off.
func (s *Server) scrapeOn(ctx context.Context, host, app string, emit func([]byte)) error {
	to, err := s.Fleet.Reach(host)
	if err != nil {
		return err
	}
	stream, err := s.Fleet.Control.Open(ctx, to, get("/v1/apps/"+app+"/metrics"))
	if err != nil {
		return err
	}
	defer stream.Close()
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		emit(line)
	}
}

// metricsWriter returns a function with which several goroutines can write to the response.
func metricsWriter(w http.ResponseWriter) func(text []byte) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	var mu sync.Mutex
	return func(text []byte) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = w.Write(text) // fails only if the client has left
	}
}
