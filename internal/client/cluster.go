package client

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/backup"
	"rouse/internal/model/cluster"
)

// Hosts lists the nodes, by region and name.
func (c *Client) Hosts(ctx context.Context) ([]api.Host, error) {
	return call[[]api.Host](ctx, c, http.MethodGet, "/v1/hosts", nil)
}

// AwaitHosts returns once the node has measured its round trip to count nodes.
func (c *Client) AwaitHosts(ctx context.Context, count int) error {
	for seen := 0; ; time.Sleep(50 * time.Millisecond) {
		hosts, err := c.Hosts(ctx)
		if err != nil {
			return fmt.Errorf("the cluster has formed with %d of %d nodes: %w", seen, count, err)
		}
		seen = 0
		for _, host := range hosts {
			if host.RoundTrip != nil {
				seen++
			}
		}
		if seen == count {
			return nil
		}
	}
}

// Why explains an app's next request and next placement. from, if set, is the
// name or region of the edge to ask.
func (c *Client) Why(ctx context.Context, app, from string) (api.Why, error) {
	return call[api.Why](ctx, c, http.MethodGet, appPath(app)+"/why?from="+url.QueryEscape(from), nil)
}

// Activity returns the latest wakes and latencies of an app, or with no name of all.
func (c *Client) Activity(ctx context.Context, app string, limit int) (api.Activity, error) {
	query := url.Values{"app": {app}, "limit": {strconv.Itoa(limit)}}
	return call[api.Activity](ctx, c, http.MethodGet, api.ActivityPath+"?"+query.Encode(), nil)
}

// Query runs read-only SQL on the node's view.
func (c *Client) Query(ctx context.Context, sql string) (cluster.QueryResult, error) {
	return post[cluster.QueryResult](ctx, c, "/v1/sql", api.Query{SQL: sql})
}

// Cordon keeps new machines off a host, or with false lets it take them again.
func (c *Client) Cordon(ctx context.Context, host string, cordoned bool) error {
	action := "/uncordon"
	if cordoned {
		action = "/cordon"
	}
	return c.do(ctx, http.MethodPost, "/v1/hosts/"+url.PathEscape(host)+action)
}

// RemoveHost drops a node that is down from every view, with its machines.
func (c *Client) RemoveHost(ctx context.Context, host string) error {
	return c.do(ctx, http.MethodDelete, "/v1/hosts/"+url.PathEscape(host))
}

// RetireMachine destroys a machine once its requests have finished, or the timeout has passed.
// If the machine's host is unreachable, the machine goes when the host returns.
func (c *Client) RetireMachine(ctx context.Context, app, id string, timeout time.Duration) error {
	seconds := int(math.Ceil(timeout.Seconds()))
	return c.do(ctx, http.MethodDelete, fmt.Sprintf("%s?drain=true&timeout=%d", machinePath(app, id), seconds))
}

// Backup downloads the node's backup, and checks that it is complete.
func (c *Client) Backup(ctx context.Context) (*backup.Backup, error) {
	stream, err := c.open(ctx, http.MethodGet, "/v1/backup", nil)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	b, err := backup.Read(stream)
	if err != nil {
		return nil, fmt.Errorf("the backup from %s is of no use: %w", c.url, err)
	}
	return b, nil
}
