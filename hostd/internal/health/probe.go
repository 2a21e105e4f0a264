package health

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"rouse/internal/machine"
)

// maxAnswer bounds how much of an answer is read.
const maxAnswer = 256 << 10

// probe runs a check once. Its errors are written for the app's owner, and the
// same fault always gives the same text.
func probe(ctx context.Context, addr string, check machine.Check) error {
	ctx, cancel := context.WithTimeout(ctx, check.Timeout.Std())
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return unreachable(addr, err)
	}
	defer conn.Close()
	if check.Type == "tcp" {
		return nil
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	what := strings.ToUpper(check.Method) + " " + check.Path
	status, err := request(conn, addr, check)
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%s got no answer within %s", what, check.Timeout)
	case err != nil:
		return fmt.Errorf("%s got no valid HTTP answer", what)
	case status/100 != 2:
		return fmt.Errorf("%s answered %d, and the check needs a 2xx", what, status)
	}
	return nil
}

// unreachable explains a failed dial.
func unreachable(addr string, err error) error {
	host, port, _ := net.SplitHostPort(addr)
	if errors.Is(err, syscall.ECONNREFUSED) && host != "127.0.0.1" {
		return fmt.Errorf("nothing listens on port %s: the app must listen on internal_port, at 0.0.0.0 and not at localhost", port)
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens on port %s: the app must listen on $PORT, at 127.0.0.1 or on all addresses", port)
	}
	return fmt.Errorf("port %s does not accept connections: %w", port, errors.Unwrap(err))
}

func request(conn net.Conn, addr string, check machine.Check) (status int, err error) {
	req, err := http.NewRequest(strings.ToUpper(check.Method), "http://"+addr+check.Path, nil) // conn has the deadline
	if err != nil {
		return 0, err
	}
	req.Close = true
	for _, header := range check.Headers {
		req.Header[http.CanonicalHeaderKey(header.Name)] = header.Values
	}
	if req.Header.Get("User-Agent") == "" {
		req.Header.Set("User-Agent", "rouse-check")
	}
	req.Host = req.Header.Get("Host")
	if err := req.Write(conn); err != nil {
		return 0, err
	}
	answers := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	for status < 200 {
		answer, err := http.ReadResponse(answers, req)
		if err != nil {
			return 0, err
		}
		// Hanging up mid-answer would fill the app's log with broken pipes.
		_, _ = io.Copy(io.Discard, answer.Body)
		answer.Body.Close()
		status = answer.StatusCode
	}
	return status, nil
}
