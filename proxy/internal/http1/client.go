package http1

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// Client is the proxy's side of a connection to an upstream. With a pool's Reused and Release,
// it is a message.Upstream.
type Client struct {
	bodyWriter
	resp    message.Response
	body    body
	forHead bool
	// checked is set if the connection was found quiet just before the request.
	checked bool
	// closes is set if the last response rules out another request.
	closes bool
}

// NewClient returns a Client for conn.
func NewClient(conn *socket.Conn) *Client { return &Client{bodyWriter: bodyWriter{conn: conn}} }

// Conn returns the connection.
func (c *Client) Conn() *socket.Conn { return c.conn }

// SetWatch implements message.Upstream.
func (c *Client) SetWatch(watch socket.Watch) { c.conn.SetWatch(watch) }

// Close implements message.Upstream.
func (c *Client) Close() { c.conn.Close() }

// Abort implements message.Upstream.
func (c *Client) Abort() { c.conn.Abort() }

// Tunnel implements message.Upstream.
func (c *Client) Tunnel() message.Tunnel { return NewTunnel(c.conn) }

// WriteRequest implements message.Upstream. An upstream that has stopped reading may have
// answered, so a failure to write is left for ReadResponse to explain.
func (c *Client) WriteRequest(req *message.Request) {
	c.forHead = req.IsHead()
	c.conn.Queue(req.Method)
	c.conn.QueueString(" ")
	c.conn.Queue(req.Target)
	c.conn.QueueString(" HTTP/1.1\r\n")
	c.queueFields(&req.Message, true)
	c.conn.QueueString("\r\n")
	if req.Body != nil || c.queueInline(&req.Message) != nil {
		return
	}
	if c.checked {
		_ = c.conn.FlushAndAwait()
	} else {
		_ = c.conn.Flush() // the other end may have spoken first
	}
}

// ReadResponse implements message.Upstream.
func (c *Client) ReadResponse() (*message.Response, error) {
	c.resp.Reset()
	text, err := readHead(c.conn, &c.resp.Message)
	if err != nil && len(c.conn.Buffered()) == 0 && message.IsConnectionLost(err) {
		return nil, message.ErrNoAnswer
	}
	if err == nil {
		err = interpretResponse(&c.resp, text, c.forHead)
	}
	if err != nil {
		return nil, err
	}
	c.closes = c.resp.Close
	c.body.attach(c.conn, &c.resp.Message)
	return &c.resp, nil
}

// Recycle follows a complete exchange, and reports whether the connection may carry another.
func (c *Client) Recycle() bool {
	if c.closes || len(c.conn.Buffered()) > 0 {
		return false
	}
	c.resp.Reset()
	c.conn.Trim()
	c.conn.SetWatch(socket.Watch{})
	return true
}

// Stale reports whether the idle connection has been closed or sent anything. Stray bytes
// would be taken for the next request's response.
func (c *Client) Stale() bool {
	c.checked = true
	return c.conn.Stale()
}
