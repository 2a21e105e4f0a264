package ledger

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Client calls one ledger through an edge. Each call has a connection of its own, and is never repeated.
type Client struct {
	// Addr is the edge's address, and Host the app's name there.
	Addr, Host string
}

var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Minute}

// call returns the id of the run that answered, and its result.
func (c Client) call(ctx context.Context, method, path string, n int) (run, result string, err error) {
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s%s?%d", c.Addr, path, n), nil)
	if err != nil {
		return "", "", err
	}
	req.Host = c.Host
	resp, err := httpClient.Do(req)
	if err != nil {
		return "", "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s%s answered %s: %.300s", c.Host, path, resp.Status, body)
	}
	run, result, _ = strings.Cut(string(body), " ")
	return run, result, err
}

func (c Client) position(ctx context.Context, method, path string, n int) (run string, position int, err error) {
	run, result, err := c.call(ctx, method, path, n)
	if err == nil {
		position, err = strconv.Atoi(result)
	}
	return run, position, err
}

func (c Client) duration(ctx context.Context, method, path string, n int) (time.Duration, error) {
	_, result, err := c.call(ctx, method, path, n)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(result)
}

// Ping touches no disk, and returns the id of the run.
func (c Client) Ping(ctx context.Context) (run string, err error) {
	run, _, err = c.call(ctx, http.MethodGet, "/ping", 0)
	return run, err
}

// Append commits an entry, and returns its position, from 1.
func (c Client) Append(ctx context.Context, id int) (run string, position int, err error) {
	return c.position(ctx, http.MethodPost, "/append", id)
}

// Last returns the highest position.
func (c Client) Last(ctx context.Context) (run string, position int, err error) {
	return c.position(ctx, http.MethodGet, "/last", 0)
}

// Entries returns the id at each position.
func (c Client) Entries(ctx context.Context) (map[int]int, error) {
	_, result, err := c.call(ctx, http.MethodGet, "/entries", 0)
	if err != nil {
		return nil, err
	}
	ids := map[int]int{}
	for entry := range strings.FieldsSeq(result) {
		var position, id int
		if _, err := fmt.Sscanf(entry, "%d:%d", &position, &id); err != nil {
			return nil, err
		}
		ids[position] = id
	}
	return ids, nil
}

// BootTime returns how long the current run took to recover its database and listen.
func (c Client) BootTime(ctx context.Context) (time.Duration, error) {
	return c.duration(ctx, http.MethodGet, "/boot", 0)
}

// TimeCommits returns how long the app takes for some commits in a row.
func (c Client) TimeCommits(ctx context.Context, count int) (time.Duration, error) {
	return c.duration(ctx, http.MethodPost, "/commits", count)
}

// TimeWrite returns how long the app takes to write and sync a file.
func (c Client) TimeWrite(ctx context.Context, megabytes int) (time.Duration, error) {
	return c.duration(ctx, http.MethodPost, "/write", megabytes)
}

// TimeRead returns how long the app takes to read the file of the last TimeWrite of that size.
func (c Client) TimeRead(ctx context.Context, megabytes int) (time.Duration, error) {
	return c.duration(ctx, http.MethodPost, "/read", megabytes)
}
