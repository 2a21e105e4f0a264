// Package visitor sends single requests to an app as its end users do.
package visitor

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	timeout = time.Minute
	maxBody = 1 << 20
)

// Each visit has a connection of its own, and no proxy from the environment.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: timeout}

// Answer is a successful response.
type Answer struct {
	Body string
	// Timing is the Server-Timing field, which says whether there was a wake.
	Timing string
	Took   time.Duration
}

// Get requests path from the app at host through the proxy at addr. Any status
// but 200 is an error.
func Get(ctx context.Context, addr, host, path string) (Answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, nil)
	if err != nil {
		return Answer{}, err
	}
	req.Host = host
	began := time.Now()
	resp, err := client.Do(req)
	if err != nil {
		return Answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBody))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s%s answered %s: %s", host, path, resp.Status, body)
	}
	return Answer{string(body), resp.Header.Get("Server-Timing"), time.Since(began)}, err
}
