package loadgen

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
)

// lastResponseTimeout is how long the last answers of a closed loop may take.
const lastResponseTimeout = 30 * time.Second

// ClosedLoop keeps inFlight requests under way for a while, which finds the most that a proxy
// can serve and says nothing of latency. It returns how many requests were answered. One wrong
// answer is an error.
type ClosedLoop func(ctx context.Context, edge Edge, app App, inFlight int, duration time.Duration) (requests int, err error)

// Saturate is a ClosedLoop in HTTP/1.1, on connections that stay open.
func Saturate(ctx context.Context, edge Edge, app App, connections int, duration time.Duration) (requests int, err error) {
	return saturateHTTP1(ctx, edge, app, connections, duration, func(*http1Client) error { return nil })
}

// SaturateHandshakes is a ClosedLoop in HTTP/1.1, with a new TLS connection for each request.
func SaturateHandshakes(ctx context.Context, edge Edge, app App, connections int, duration time.Duration) (requests int, err error) {
	return saturateHTTP1(ctx, edge, app, connections, duration, (*http1Client).hangUp)
}

func saturateHTTP1(ctx context.Context, edge Edge, app App, connections int, duration time.Duration, afterAnswer func(*http1Client) error) (int, error) {
	end := time.Now().Add(duration)
	return sumWorkers(ctx, connections, func(ctx context.Context, index int) (answered int, err error) {
		c := &http1Client{edge: edge}
		defer c.close()
		for ; err == nil && time.Now().Before(end); answered++ {
			err = c.call(ctx, request{app: app, id: answered*connections + index}, end.Add(lastResponseTimeout)).Err()
			if err == nil {
				err = afterAnswer(c)
			}
		}
		return answered, err
	})
}

// sumWorkers runs some workers at once, until one fails, and adds up their counts.
func sumWorkers(ctx context.Context, workers int, work func(ctx context.Context, index int) (int, error)) (sum int, err error) {
	group, ctx := errgroup.WithContext(ctx)
	counts := make([]int, workers)
	for i := range counts {
		group.Go(func() (err error) {
			counts[i], err = work(ctx, i)
			return err
		})
	}
	err = group.Wait()
	for _, count := range counts {
		sum += count
	}
	return sum, err
}

// hangUp ends a TLS connection in order, and waits for the proxy to close its socket. Only then
// does it reset the connection, which costs the proxy nothing and leaves no port in TIME_WAIT.
func (c *http1Client) hangUp() error {
	defer c.close()
	secure, open := c.conn.(*tls.Conn)
	if !open {
		return nil
	}
	if err := secure.CloseWrite(); err != nil {
		return fmt.Errorf("end a TLS connection: %w", err)
	}
	socket := secure.NetConn().(*net.TCPConn)
	// The read has the request's deadline, and a reset is as good as a close.
	if _, err := io.Copy(io.Discard, socket); os.IsTimeout(err) {
		return fmt.Errorf("wait for the proxy to close a connection: %w", err)
	}
	return socket.SetLinger(0)
}
