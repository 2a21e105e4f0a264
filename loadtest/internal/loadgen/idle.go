package loadgen

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"

	"rouse/loadtest/internal/h2client"
)

// browserFields are like those of a navigation in Chrome. They stay in the proxy's HPACK table.
var browserFields = []hpack.HeaderField{
	{Name: "sec-ch-ua", Value: `"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"`},
	{Name: "sec-ch-ua-mobile", Value: "?0"},
	{Name: "sec-ch-ua-platform", Value: `"Windows"`},
	{Name: "upgrade-insecure-requests", Value: "1"},
	{
		Name:  "user-agent",
		Value: "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	},
	{
		Name:  "accept",
		Value: "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
	},
	{Name: "sec-fetch-site", Value: "cross-site"},
	{Name: "sec-fetch-mode", Value: "navigate"},
	{Name: "sec-fetch-user", Value: "?1"},
	{Name: "sec-fetch-dest", Value: "document"},
	{Name: "referer", Value: "https://www.example.com/"},
	{Name: "accept-encoding", Value: "gzip, deflate, br, zstd"},
	{Name: "accept-language", Value: "en-US,en;q=0.9"},
	{Name: "priority", Value: "u=0, i"},
}

// IdleConns is some HTTP/2 connections over TLS, each of which has had one request answered.
type IdleConns []*h2client.Conn

// OpenIdle opens count connections, which fail at deadline. The caller closes them.
func OpenIdle(ctx context.Context, edge Edge, app App, count int, deadline time.Time) (IdleConns, error) {
	// With few handshakes at once, a proxy's pools for active requests stay small.
	const atOnce = 8
	idle := make(IdleConns, count)
	openers, opening := errgroup.WithContext(ctx)
	openers.SetLimit(atOnce)
	for id := 0; id < count && opening.Err() == nil; id++ {
		openers.Go(func() (err error) {
			idle[id], err = openBrowserConn(ctx, edge, app, id, deadline) // under ctx, since it outlives the openers
			return err
		})
	}
	if err := cmp.Or(openers.Wait(), ctx.Err()); err != nil {
		idle.Close()
		return nil, err
	}
	return idle, nil
}

// openBrowserConn makes a browser's request, with a cookie of its own, and leaves the connection open.
func openBrowserConn(ctx context.Context, edge Edge, app App, id int, deadline time.Time) (*h2client.Conn, error) {
	conn, err := edge.dialer(app).Dial(ctx, deadline)
	if err != nil {
		return nil, err
	}
	e := newExchange()
	e.prepareGet(app, id)
	e.Fields = append(slices.Clip(browserFields), hpack.HeaderField{Name: "cookie", Value: "session=" + rand.Text() + rand.Text()})
	err = conn.Do(&e.Stream)
	if err == nil {
		err = e.checkGet()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Check fails unless the proxy has kept every connection.
func (idle IdleConns) Check() error {
	for _, conn := range idle {
		if err := conn.Ping(); err != nil {
			return fmt.Errorf("an idle connection was not kept: %w", err)
		}
	}
	return nil
}

// Close closes the connections.
func (idle IdleConns) Close() {
	for _, conn := range idle {
		if conn != nil {
			conn.Close()
		}
	}
}
