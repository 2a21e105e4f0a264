package client

import (
	"bufio"
	"context"
	"net/http"
	"strconv"
	"strings"
)

// Metrics returns a node's samples by name and labels, as /metrics spells them:
// rouse_gate_held_requests{app="hello"}, for example.
func (c *Client) Metrics(ctx context.Context) (map[string]float64, error) {
	text, err := c.open(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	samples := map[string]float64{}
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		line := lines.Text()
		space := strings.LastIndexByte(line, ' ')
		if value, err := strconv.ParseFloat(line[space+1:], 64); err == nil && space > 0 && line[0] != '#' {
			samples[line[:space]] = value
		}
	}
	return samples, lines.Err()
}
