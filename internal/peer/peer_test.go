package peer_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

type tapped struct {
	io.Reader
	io.Writer
}

// prove runs both sides, and returns their errors and all that the edge sent.
func prove(edge, host *peer.Key, wanted, name string) (sent []byte, edgeErr, hostErr error) {
	a, b := net.Pipe()
	done := make(chan error)
	go func() {
		defer b.Close()
		_, err := host.Welcome(b, name)
		done <- err
	}()
	var tap bytes.Buffer
	edgeErr = edge.Greet(tapped{a, io.MultiWriter(a, &tap)}, wanted, peer.SerialLink)
	a.Close()
	return tap.Bytes(), edgeErr, <-done
}

func TestProofsOfTheKey(t *testing.T) {
	key := peer.NewKey()
	sent, edgeErr, hostErr := prove(key, key, "host", "host")
	Check(t, errors.Join(edgeErr, hostErr))
	if _, err := key.Welcome(tapped{bytes.NewReader(sent), io.Discard}, "host"); !errors.Is(err, peer.ErrWrongKey) {
		t.Errorf("a recording of an edge's proof got %v", err)
	}
	for name, c := range map[string]struct {
		key  *peer.Key
		name string
	}{"another key": {peer.NewKey(), "host"}, "another node": {key, "other"}} {
		if _, edgeErr, hostErr := prove(key, c.key, "host", c.name); !errors.Is(edgeErr, peer.ErrWrongKey) || hostErr == nil {
			t.Errorf("%s: the edge got %v, and the host %v", name, edgeErr, hostErr)
		}
	}
}

func TestCallsNeedTheKeyAndKeepTheirErrorsKind(t *testing.T) {
	listen := func(key *peer.Key, name string) (*peer.Control, peer.Target) {
		at := peer.Target{Name: name, Addr: wan.LoopbackAddr()}
		c, err := peer.Listen(key, name, at.Addr, netip.AddrPort{}, nil, slog.New(slog.DiscardHandler))
		Check(t, err)
		t.Cleanup(c.Close)
		return c, at
	}
	const halve = peer.Method[int, int]("/v1/halve")
	key := peer.NewKey()
	callee, at := listen(key, "callee")
	halve.Serve(callee, func(_ context.Context, n int) (int, error) {
		if n%2 != 0 {
			return 0, machine.Errorf(machine.ErrInvalid, "%d is odd", n)
		}
		return n / 2, nil
	})
	callee.Serve()
	caller, _ := listen(key, "caller")
	stranger, _ := listen(peer.NewKey(), "stranger")

	half, err := halve.Call(t.Context(), caller, at, 8)
	Check(t, err)
	Equal(t, "the result", half, 4)
	for _, c := range []struct {
		from *peer.Control
		to   peer.Target
		want error
	}{
		{caller, at, machine.ErrInvalid},
		{stranger, at, peer.ErrWrongKey},
		{caller, peer.Target{Name: "former", Addr: at.Addr}, machine.ErrUnreachable},
		{caller, peer.Target{Name: "nobody", Addr: wan.LoopbackAddr()}, machine.ErrUnreachable},
	} {
		if _, err := halve.Call(t.Context(), c.from, c.to, 7); !errors.Is(err, c.want) {
			t.Errorf("a call to %s: got %v, want %v", c.to, err, c.want)
		}
	}
}
