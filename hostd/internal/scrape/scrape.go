// Package scrape fetches an app's own metrics from one of its machines. It goes straight to the
// machine, so a scrape is no request: it neither wakes the machine nor keeps it awake.
package scrape

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"rouse/internal/model/machine"
)

const (
	timeout  = 5 * time.Second
	maxBytes = 2 << 20
	// upName is the series that says whether a machine's metrics could be read.
	upName = "rouse_app_metrics_up"
)

// Machine returns a started machine's metrics in Prometheus's text format, each sample with the
// labels app, machine and region. There are no TYPE lines, so the results of any machines can be
// joined, whatever types their apps declare. A failure is in the result too.
func Machine(ctx context.Context, status *machine.Status) []byte {
	labels := map[string]string{"app": status.App, "machine": status.ID, "region": status.Region}
	var text bytes.Buffer
	up := 1
	families, err := fetch(ctx, status)
	if err != nil {
		up = 0
		fmt.Fprintf(&text, "# machine %s: %.300q\n", status.ID, err.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(families)) {
		if !strings.HasPrefix(name, "rouse_") { // an app must not be able to raise or silence an operator's alerts
			writeSamples(&text, families[name], labels)
		}
	}
	fmt.Fprintf(&text, "%s{app=%q,machine=%q,region=%q} %d\n", upName, status.App, status.ID, status.Region, up)
	return text.Bytes()
}

func fetch(ctx context.Context, status *machine.Status) (map[string]*dto.MetricFamily, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	config := &status.Config
	port := config.Metrics.Port
	if port == 0 {
		port = config.MainPort()
	}
	path := config.Metrics.PathOrDefault()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+config.AddrOf(port, status.Addr)+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "text/plain;version=0.0.4")
	req.Header.Set("User-Agent", "rouse-metrics")
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s answered %d", path, resp.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("the metrics are over %d MiB", maxBytes>>20)
	}
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return families, nil
}

// writeSamples renames an app's own label of the same name as one of labels, as Prometheus would.
func writeSamples(text *bytes.Buffer, family *dto.MetricFamily, labels map[string]string) {
	for _, metric := range family.GetMetric() {
		names := map[string]bool{}
		for _, label := range metric.GetLabel() {
			names[label.GetName()] = true
		}
		for _, label := range metric.GetLabel() {
			if labels[label.GetName()] == "" {
				continue
			}
			for names[label.GetName()] {
				label.Name = new("exported_" + label.GetName())
			}
		}
		for _, name := range slices.Sorted(maps.Keys(labels)) {
			metric.Label = append(metric.Label, &dto.LabelPair{Name: &name, Value: new(labels[name])})
		}
	}
	var written bytes.Buffer
	if _, err := expfmt.MetricFamilyToText(&written, family); err != nil {
		return
	}
	for line := range bytes.Lines(written.Bytes()) {
		if line[0] != '#' {
			text.Write(line)
		}
	}
}
