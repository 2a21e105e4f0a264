package link

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
	"rouse/internal/peer"
	"rouse/wakeup"
)

func TestAMonitorThatCannotOpenItsSocketKeepsTrying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		owner, ctx := tasks.NewGroup()
		defer owner.Close()
		notOurs := netip.MustParseAddrPort("192.0.2.1:7946") // so no socket can be bound, and nothing is sent
		opts := &Options{Key: peer.NewKey(), Bind: notOurs, Dials: ctx, Owner: owner, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		host := NewHost(opts, &wakeup.Peer{Name: "host", Addr: netip.MustParseAddrPort("127.0.0.1:7946")})
		current, replace := context.WithCancel(ctx)
		gaveUp := make(chan struct{})
		go func() {
			defer close(gaveUp)
			host.Monitor(current)
		}()
		time.Sleep(time.Minute)
		Equal(t, "the monitor has given up", tasks.Over(gaveUp), false)
		replace()
		<-gaveUp
		Equal(t, "complaints", strings.Count(log.String(), "no heartbeats can be sent"), 1)
	})
}
