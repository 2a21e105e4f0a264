package hostd

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/net/nameserver"
	"rouse/hostd/internal/net/network"
	"rouse/internal/model/machine"
)

// maxSocketPath is the kernel's limit.
const maxSocketPath = 107

// servePrivateNames gives containers and VMs their names, and a way to the proxy.
func (h *Host) servePrivateNames(n *network.Network, resolvers []netip.Addr) {
	server := &nameserver.Server{IsMachine: func(ip netip.Addr) bool { return h.machineAt(ip) != "" }, IsApp: h.opts.IsApp}
	for _, resolver := range resolvers {
		server.Resolvers = append(server.Resolvers, netip.AddrPortFrom(resolver, 53))
	}
	h.tasks.Go(func() { server.Serve(h.ctx, n.Names) })
	h.drivers.private = append(h.drivers.private, n.Private)
}

// listenForProcesses returns the path of a socket to the proxy. Processes share the
// server's network, so an address could not tell them apart.
func (h *Host) listenForProcesses() string {
	path := filepath.Join(h.opts.Dir, "private.sock")
	os.Remove(path)
	if len(path) > maxSocketPath {
		h.opts.Logger.Warn("processes cannot reach private names, since --dir is too long for a socket", "path", path)
		return ""
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		h.opts.Logger.Warn("processes cannot reach private names", "error", err)
		return ""
	}
	h.drivers.private = append(h.drivers.private, listener)
	return path
}

func (h *Host) machineAt(ip netip.Addr) string {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.addresses[ip.Unmap()]
}

// Identify returns the machine that has made a connection to one of the PrivateListeners.
func (h *Host) Identify(conn net.Conn) (caller machine.Caller, err error) {
	if local, ok := conn.(*net.UnixConn); ok {
		caller.Machine, err = machineOfProcess(local)
	} else {
		from := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		caller.Machine = h.machineAt(from)
		// Only the firewall's redirect leads here from such an address, and it drops forged sources.
		if caller.Dialled, err = network.Dialled(conn.(*net.TCPConn)); err != nil || !machine.PrivateRange.Contains(caller.Dialled.Addr()) {
			err = errors.Join(err, fmt.Errorf("%s has not dialled a private name", from))
		}
	}
	if err != nil {
		return caller, err
	}
	status, err := h.Get(caller.Machine)
	if err == nil {
		caller.App = status.App
	}
	return caller, err
}

// machineOfProcess believes the environment of the caller or of an ancestor, as befits the
// trusted code that the process driver runs.
func machineOfProcess(conn *net.UnixConn) (string, error) {
	socket, err := conn.SyscallConn()
	if err != nil {
		return "", err
	}
	var peer *unix.Ucred
	if controlErr := socket.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); controlErr != nil || err != nil {
		return "", errors.Join(controlErr, err)
	}
	const maxDepth = 32
	for pid, depth := strconv.Itoa(int(peer.Pid)), 0; depth < maxDepth; depth++ {
		environment, _ := os.ReadFile("/proc/" + pid + "/environ")
		for variable := range bytes.SplitSeq(environment, []byte{0}) {
			if id, found := bytes.CutPrefix(variable, []byte("FLY_MACHINE_ID=")); found {
				return string(id), nil
			}
		}
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 2 {
			break
		}
		pid = string(fields[1])
	}
	return "", fmt.Errorf("process %d has no FLY_MACHINE_ID", peer.Pid)
}
