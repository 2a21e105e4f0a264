package supervisor

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"syscall"
)

// Ports come from below Linux's default ephemeral range, so that no outgoing connection takes a port
// between its allocation and the app's bind.
const (
	firstPort = 15000
	lastPort  = 32767
)

// allocatePort returns a free TCP port. Until this process exits, no other supervisor on the server
// allocates the same port, whichever node that supervisor belongs to.
func allocatePort() (int, error) {
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort+1)
		// An abstract socket's name serves as the lock: like a port, it belongs to the network namespace.
		lock, err := bind(syscall.AF_UNIX, &syscall.SockaddrUnix{Name: "@rouse-port-" + strconv.Itoa(port)})
		if err != nil {
			continue
		}
		if portIsFree(port) {
			return port, nil // lock stays open for good
		}
		syscall.Close(lock)
	}
	return 0, errors.New("no free port was found")
}

// portIsFree binds the port without SO_REUSEADDR, as the strictest app would.
func portIsFree(port int) bool {
	fd, err := bind(syscall.AF_INET, &syscall.SockaddrInet4{Port: port})
	if err != nil {
		return false
	}
	syscall.Close(fd)
	return true
}

// bind returns a new stream socket that is bound to addr.
func bind(family int, addr syscall.Sockaddr) (int, error) {
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := syscall.Bind(fd, addr); err != nil {
		syscall.Close(fd)
		return -1, err
	}
	return fd, nil
}
