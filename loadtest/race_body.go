package loadtest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"rouse/internal/lab/example"
)

// runBody moves one large body down and up, and checks its sum.
func (k *track) runBody(ctx context.Context) error {
	field, err := k.lineUp(ctx, fastPeers)
	if err != nil {
		return err
	}
	size := k.Megabytes * 1_000_000
	want, _ := example.Sum(&example.Filler{Left: size}) // it cannot fail
	before, err := k.Client.Metrics(ctx)
	for _, way := range []struct{ key, method string }{{"download", http.MethodGet}, {"upload", http.MethodPost}} {
		results, err := k.inTurn(field, func(c *contender) (float64, error) {
			began := time.Now()
			got, err := k.transfer(ctx, c.edge.Addr, way.method, size)
			if err == nil && got != strconv.Itoa(int(want)) {
				err = errors.New("the body was corrupted")
			}
			return float64(k.Megabytes) / time.Since(began).Seconds(), err
		})
		if err != nil {
			return err
		}
		k.addResults(field, results, "_"+way.key, fmt.Sprintf("%s of %d MB", way.key, k.Megabytes), "MB/s")
	}
	after, unread := k.Client.Metrics(ctx)
	k.report.Add("body_memory", "growth of rouse's resident memory meanwhile", (after[residentBytes]-before[residentBytes])/1e6, "MB")
	return errors.Join(err, unread)
}

// transfer returns the sum of what arrived at the other end.
func (k *track) transfer(ctx context.Context, addr, method string, size int) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+time.Duration(k.Megabytes)*100*time.Millisecond)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	body := &example.Filler{}
	if method == http.MethodPost {
		body.Left = size
	}
	fmt.Fprintf(conn, "%s %s?%d HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", method, example.BytesPath, size, k.app.Host, body.Left)
	if _, err := body.WriteTo(conn); err != nil {
		return "", err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if method == http.MethodPost {
		sum, err := io.ReadAll(io.LimitReader(resp.Body, 100))
		return string(sum), err
	}
	sum, err := example.Sum(resp.Body)
	return strconv.Itoa(int(sum)), err
}
