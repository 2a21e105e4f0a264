package supervisor

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"syscall"
)

// Ports come from below Linux's default ephemeral range, so that no outgoing
// connection takes one between its choice and the program's bind.
const (
	firstPort = 15000
	lastPort  = 32767
)

// port is a TCP port that no other supervisor on this server will hand out,
// whichever node it belongs to, until this process exits.
type port int

func allocatePort() (port, error) {
	for range 1000 {
		p := port(firstPort + rand.IntN(lastPort-firstPort+1))
		// An abstract socket name is a lock with the same scope as a port.
		claim, err := bind(syscall.AF_UNIX, &syscall.SockaddrUnix{Name: "@rouse-port-" + strconv.Itoa(int(p))})
		if err != nil {
			continue
		}
		if p.free() {
			return p, nil
		}
		syscall.Close(claim)
	}
	return 0, errors.New("no free port was found")
}

// free binds without SO_REUSEADDR, as the strictest program would.
func (p port) free() bool {
	fd, err := bind(syscall.AF_INET, &syscall.SockaddrInet4{Port: int(p)})
	if err == nil {
		syscall.Close(fd)
	}
	return err == nil
}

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
