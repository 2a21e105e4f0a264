package client

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics returns a node's samples by name and labels, such as
// rouse_gate_held_requests{app="hello"}. Labels are in alphabetical order.
func (c *Client) Metrics(ctx context.Context) (map[string]float64, error) {
	text, err := c.open(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(text)
	if err != nil {
		return nil, fmt.Errorf("read the metrics of %s: %w", c.url, err)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	if err != nil {
		return nil, fmt.Errorf("read the metrics of %s: %w", c.url, err)
	}
	values := map[string]float64{}
	for _, sample := range samples {
		// Metric.String puts a space after each comma, which /metrics does not.
		name := strings.ReplaceAll(sample.Metric.String(), `", `, `",`)
		values[name] = float64(sample.Value)
	}
	return values, nil
}
