package abuse

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/valyala/fasthttp"

	"rouse/internal/lab/example"
)

// promisedBytes is the length of a body that is never finished.
const promisedBytes = 1_000_000

// Silent opens connections, and sends nothing.
func Silent(connections int) Abuser {
	return Abuser{clients: connections, attempt: onConnection(func(_ context.Context, c *connection) {
		c.awaitNode()
	})}
}

// IdleAfter404 asks for an app that does not exist, and then leaves its connections open.
func IdleAfter404(connections int) Abuser {
	return Abuser{clients: connections, attempt: onConnection(func(_ context.Context, c *connection) {
		if c.exchange(get("nobody.invalid")) == http.StatusNotFound {
			c.awaitNode()
		}
	})}
}

// UnfinishedPosts sends the head and the first byte of POSTs, and no more.
func UnfinishedPosts(connections int) Abuser {
	return Abuser{clients: connections, attempt: onConnection(func(_ context.Context, c *connection) {
		if c.beginPost() == nil {
			c.awaitNode()
		}
	})}
}

// Trickle sends POSTs at a byte a second.
func Trickle(connections int) Abuser {
	return Abuser{clients: connections, attempt: onConnection(func(_ context.Context, c *connection) {
		err := c.beginPost()
		for err == nil && c.nodeIsSilentFor(time.Second) {
			_, err = io.WriteString(c, "x")
		}
	})}
}

// Flood sends each GET as soon as the last is answered. At an app that never becomes ready, that
// makes a herd of held requests.
func Flood(connections int) Abuser {
	return Abuser{clients: connections, attempt: onConnection(func(_ context.Context, c *connection) {
		c.flood(get(c.run.hostFor(c.client)))
	})}
}

func get(host string) []byte {
	return fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", example.PingPath, host)
}

// connection is one client's. It is closed when the run ends, which bounds every read and write.
type connection struct {
	net.Conn
	run      *run
	client   int
	in       *bufio.Reader
	response fasthttp.Response
}

// onConnection makes an attempt that calls misbehave with a new connection.
func onConnection(misbehave func(context.Context, *connection)) func(context.Context, *run, int) {
	return func(ctx context.Context, r *run, client int) {
		conn, err := r.dial(ctx)
		if err != nil {
			return
		}
		defer conn.Close()
		stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
		defer stopWatching()
		misbehave(ctx, &connection{Conn: conn, run: r, client: client, in: bufio.NewReader(conn)})
	}
}

// exchange sends a request, and returns the status of the response, or 0 if there is none.
func (c *connection) exchange(request []byte) (status int) {
	if _, err := c.Write(request); err != nil {
		return 0
	}
	if err := c.response.Read(c.in); err != nil {
		return 0
	}
	status = c.response.StatusCode()
	if isSuccess(status) {
		c.run.served.Add(1)
	}
	return status
}

func isSuccess(status int) bool { return status/100 == 2 }

// flood repeats a request until the connection ends. A refusal does not slow it down.
func (c *connection) flood(request []byte) {
	for {
		status := c.exchange(request)
		if status == 0 || c.response.ConnectionClose() {
			return
		}
		if !isSuccess(status) {
			c.run.rebuffs.Add(1)
		}
	}
}

func (c *connection) beginPost() error {
	_, err := fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\nx",
		example.BytesPath, c.run.hostFor(c.client), promisedBytes)
	return err
}

// awaitNode returns when the node answers or closes the connection.
func (c *connection) awaitNode() {
	_, _ = c.in.Peek(1) // a byte and an error both mean that the node has given up on the client
}

// nodeIsSilentFor waits for d, and reports false as soon as the node answers or closes the connection.
func (c *connection) nodeIsSilentFor(d time.Duration) bool {
	if err := c.SetReadDeadline(time.Now().Add(d)); err != nil {
		return false
	}
	_, err := c.in.Peek(1)
	return os.IsTimeout(err)
}
