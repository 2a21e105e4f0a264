// Package sockets keeps track of a process's listening sockets, so that a successor can take them
// over. Connections that arrive in between wait in the kernel's backlog, and none is refused.
package sockets

import (
	"context"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Set is the sockets of one start of a node, by name. It is safe for concurrent use. A nil Set inherits and keeps nothing.
type Set struct {
	mu        sync.Mutex // guards the rest
	inherited map[string]*os.File
	open      map[string]syscall.Conn
}

// NewSet returns a Set that owns the inherited files, which come from a predecessor's Export.
func NewSet(inherited map[string]*os.File) *Set {
	return &Set{inherited: inherited, open: map[string]syscall.Conn{}}
}

// Listen returns the inherited listener with this purpose and address, or else a new one.
func (s *Set) Listen(purpose, network, addr string) (net.Listener, error) {
	return s.ListenWith(net.ListenConfig{}, purpose, network, addr)
}

// ListenWith is Listen with the options for a new listener. A Unix socket's file is replaced, and stays after Close.
func (s *Set) ListenWith(config net.ListenConfig, purpose, network, addr string) (listener net.Listener, err error) {
	name := purpose + " " + addr
	if file := s.Take(name); file != nil {
		defer file.Close()
		listener, err = net.FileListener(file)
	} else {
		if network == "unix" {
			_ = os.Remove(addr) // if that fails, so does the listen
		}
		listener, err = config.Listen(context.Background(), network, addr)
	}
	if err != nil {
		return nil, err
	}
	if local, ok := listener.(*net.UnixListener); ok {
		local.SetUnlinkOnClose(false)
	}
	s.Keep(name, listener.(syscall.Conn))
	return listener, nil
}

// ListenUDP is ListenWith for datagrams.
func (s *Set) ListenUDP(config net.ListenConfig, purpose, network, addr string) (_ *net.UDPConn, err error) {
	name := purpose + " " + addr
	var socket net.PacketConn
	if file := s.Take(name); file != nil {
		defer file.Close()
		socket, err = net.FilePacketConn(file)
	} else {
		socket, err = config.ListenPacket(context.Background(), network, addr)
	}
	if err != nil {
		return nil, err
	}
	s.Keep(name, socket.(*net.UDPConn))
	return socket.(*net.UDPConn), nil
}

// Take returns the inherited file with a name, which the caller then owns, or nil.
func (s *Set) Take(name string) *os.File {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	file := s.inherited[name]
	delete(s.inherited, name)
	return file
}

// Keep has Export include a socket or a file, for as long as that is open.
func (s *Set) Keep(name string, socket syscall.Conn) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[name] = socket
}

// CloseUnclaimed closes the inherited sockets that nothing has asked for, as after a change of settings.
func (s *Set) CloseUnclaimed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	CloseAll(s.inherited)
	s.inherited = nil
}

// Export returns a copy of each open socket's descriptor. The copies keep the sockets open until the caller closes them.
func (s *Set) Export() (map[string]*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := map[string]*os.File{}
	for name, socket := range s.open {
		var fd int
		var dupErr error
		raw, closed := socket.SyscallConn()
		if closed == nil {
			closed = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
		}
		if dupErr != nil {
			CloseAll(files)
			return nil, os.NewSyscallError("dup", dupErr)
		}
		if closed == nil {
			files[name] = os.NewFile(uintptr(fd), name)
		}
	}
	return files, nil
}

// CloseAll closes the files from an Export.
func CloseAll(files map[string]*os.File) {
	for _, file := range files {
		file.Close()
	}
}
