package health

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// The real servers are in e2e. These answers are for what they cannot be made to say.
func TestADatabaseIsReadyUnlessItSaysThatItIsStarting(t *testing.T) {
	for name, c := range map[string]struct {
		database machine.Database
		named    bool
		answer   string
		ready    bool
	}{
		"postgres that starts":          {machine.Postgres, false, "E\x00\x00\x00\x13SFATAL\x00C57P03\x00\x00", false},
		"postgres without the role":     {machine.Postgres, false, "E\x00\x00\x00\x13SFATAL\x00C28000\x00\x00", true},
		"postgres that wants a login":   {machine.Postgres, false, "R\x00\x00\x00\x08\x00\x00\x00\x03", true},
		"HTTP at the port of postgres":  {machine.Postgres, true, "HTTP/1.1 400 Bad Request\r\n\r\n", true},
		"redis that loads":              {machine.Redis, false, "-LOADING Redis is loading the dataset in memory\r\n", false},
		"redis with a password":         {machine.Redis, false, "-NOAUTH Authentication required.\r\n", true},
		"a greeting from mysql":         {machine.MySQL, true, "\x4a\x00\x00\x00\x0a8.4.0\x00", true},
		"silence at the port of mysql":  {machine.MySQL, false, "", true},
		"silence from a declared mysql": {machine.MySQL, true, "", false},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testenv.Check(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, c.answer)
				_, _ = io.Copy(io.Discard, conn)
				conn.Close()
			}
		}()
		check := Check{Check: machine.Check{Type: "tcp", Timeout: machine.Duration(testenv.Patience)}, Database: c.database}
		if c.named {
			check.Protocol = string(c.database)
		}
		if c.answer == "" {
			check.Timeout = machine.Duration(400 * time.Millisecond)
		}
		testenv.Equal(t, name, probe(t.Context(), Target{Addr: listener.Addr().String()}, check) == nil, c.ready)
		listener.Close()
	}
}

func TestChecksBackOffOnceTheAppHasAnswered(t *testing.T) {
	var checks atomic.Int64
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		checks.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer app.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	passed := AwaitPass(ctx, Target{Addr: app.Listener.Addr().String()}, Check{Check: machine.Check{Type: "http"}.WithDefaults()})
	if n := checks.Load(); passed || n > 21 {
		t.Errorf("passed: %t, after %d checks in a second", passed, n)
	}
}
