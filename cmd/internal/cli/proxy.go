package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/channel"
)

// maxProxied is above what a machine takes, so that the machine's own refusal is what a user sees.
const maxProxied = 256

func proxyCommand() *cobra.Command {
	var f forwarder
	var bind string
	cmd := &cobra.Command{
		Use:   "proxy LOCAL[:REMOTE]",
		Short: "Forward a local port to a port in one of an app's machines",
		Long: `Listen on the port LOCAL, and pass each connection on to the port REMOTE, by default the same,
inside a machine. The port needs no service, and the app may listen on localhost alone.
A connection wakes the machine, and keeps it awake for as long as it is open.
The command runs until Ctrl-C. With 0 for LOCAL, it chooses a free port.`,
		Example: "  rouse proxy -a db 15432:5432",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			local, remote, err := parseForward(bind, args[0])
			if err != nil {
				return err
			}
			f.cmd = cmd
			f.client = c
			f.app = app
			f.choice.port = remote
			return f.serve(local)
		}),
	}
	f.choice.addFlags(cmd)
	cmd.Flags().StringVarP(&bind, "bind", "b", "127.0.0.1", "the address to listen on; whoever reaches it needs no token")
	return cmd
}

func parseForward(bind, ports string) (local netip.AddrPort, remote int, err error) {
	address, err := netip.ParseAddr(bind)
	if err != nil {
		return local, 0, usagef("--bind is %q: write an address, such as 127.0.0.1", bind)
	}
	localText, remoteText, found := strings.Cut(ports, ":")
	if !found {
		remoteText = localText
	}
	localPort, localErr := strconv.ParseUint(localText, 10, 16)
	remotePort, remoteErr := strconv.ParseUint(remoteText, 10, 16)
	if localErr != nil || remoteErr != nil || remotePort == 0 {
		return local, 0, usagef("%q is not a port or two: write it like 5432 or 15432:5432", ports)
	}
	return netip.AddrPortFrom(address, uint16(localPort)), int(remotePort), nil
}

// forwarder is a running `rouse proxy`.
type forwarder struct {
	cmd    *cobra.Command
	client *client.Client
	app    string
	choice machineChoice

	mu      sync.Mutex // guards machine, and the error output
	machine string
}

func (f *forwarder) serve(local netip.AddrPort) error {
	ctx := f.cmd.Context()
	id, err := f.chooseInPlaceOf("")
	if err != nil {
		return err
	}
	if err := f.client.MayEnter(ctx, f.app, id); err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local))
	if err != nil {
		return fmt.Errorf("%w: choose another local port, as in `rouse proxy 0:%d`", err, f.choice.port)
	}
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
	fmt.Fprintf(f.cmd.OutOrStdout(), "Forwarding %s to port %d of machine %s\n", listener.Addr(), f.choice.port, id)

	var forwarding errgroup.Group
	forwarding.SetLimit(maxProxied)
	defer func() { _ = forwarding.Wait() }()
	for {
		conn, err := listener.AcceptTCP()
		if ctx.Err() != nil {
			return nil // Ctrl-C is how a proxy ends
		}
		if err != nil {
			return err
		}
		forwarding.Go(func() error {
			defer conn.Close()
			if err := f.forward(ctx, conn); err != nil && ctx.Err() == nil {
				_ = conn.SetLinger(0) // a reset tells the local program that the stream is not whole
				f.report(err)
			}
			return nil
		})
	}
}

// chooseInPlaceOf returns the machine to connect to, and chooses again if that is the one which is gone.
func (f *forwarder) chooseInPlaceOf(gone string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.machine != gone {
		return f.machine, nil
	}
	m, err := f.choice.find(f.cmd, f.client, f.app)
	if err == nil {
		f.machine = m.ID
	}
	return m.ID, err
}

func (f *forwarder) forward(ctx context.Context, conn *net.TCPConn) error {
	req := channel.Request{Action: channel.Connect, Port: f.choice.port}
	id, _ := f.chooseInPlaceOf("")
	call, err := f.client.Enter(ctx, f.app, id, req)
	if client.HasStatus(err, http.StatusNotFound) || client.HasStatus(err, http.StatusServiceUnavailable) { // as after a deploy or a failover
		if id, err = f.chooseInPlaceOf(id); err == nil {
			call, err = f.client.Enter(ctx, f.app, id, req)
		}
	}
	if err != nil {
		return err
	}
	_, err = call.Run(ctx, channel.Streams{In: conn, Out: conn, Err: io.Discard, EndOut: func() { _ = conn.CloseWrite() }})
	return err
}

func (f *forwarder) report(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fmt.Fprintln(f.cmd.ErrOrStderr(), "A connection failed:", plaintext.Escape(err.Error()))
}
