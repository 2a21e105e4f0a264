package agent

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"rouse/internal/base/fdpoll"
	"rouse/internal/model/channel"
)

const (
	// outputGrace is how long the output may be silent once the command has exited. The output has
	// no end if the command has left a process in the background.
	outputGrace = time.Second
	// endOfFile is Ctrl-D.
	endOfFile = "\x04"
)

// stdio is a command's standard streams: three pipes, or a terminal.
type stdio struct {
	// childEnds are the command's input, output and error output.
	childEnds [3]*os.File
	// These are the agent's ends. With a terminal, in and out are its master, and errOut is nil.
	in, out, errOut *os.File

	exited  atomic.Bool
	copiers sync.WaitGroup
}

// newStdio gives the streams to owner, if that is set, so that the command can open /dev/stdout.
func newStdio(terminal *channel.Size, owner *syscall.Credential) (s *stdio, err error) {
	s = &stdio{}
	if terminal != nil {
		err = s.openTerminal(*terminal)
	} else {
		err = s.openPipes()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	for _, end := range s.childEnds {
		if owner != nil {
			_ = end.Chown(int(owner.Uid), int(owner.Gid)) // the descriptors work even so
		}
	}
	return s, nil
}

func (s *stdio) openPipes() error {
	var errs [3]error
	s.childEnds[0], s.in, errs[0] = os.Pipe()
	s.out, s.childEnds[1], errs[1] = os.Pipe()
	s.errOut, s.childEnds[2], errs[2] = os.Pipe()
	return cmp.Or(errs[:]...)
}

func (s *stdio) openTerminal(size channel.Size) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	s.in = master
	s.out = master
	s.childEnds = [3]*os.File{slave, slave, slave}
	s.resize(size)
	// Package pty leaves the master blocking, and no deadline or Close could then end a read.
	return s.control(func(fd int) error { return unix.SetNonblock(fd, true) })
}

func (s *stdio) isTerminal() bool { return s.errOut == nil }

func (s *stdio) control(use func(fd int) error) (err error) {
	raw, rawErr := s.out.SyscallConn()
	if rawErr != nil {
		return rawErr
	}
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(controlErr, err)
}

// resize does nothing to pipes.
func (s *stdio) resize(size channel.Size) {
	_ = s.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// Apply gives the streams to a process that is about to start, as the leader of a session of its own.
func (s *stdio) Apply(attr *syscall.ProcAttr) {
	attr.Files = []uintptr{s.childEnds[0].Fd(), s.childEnds[1].Fd(), s.childEnds[2].Fd()}
	attr.Sys.Setpgid = false
	attr.Sys.Setsid = true
	attr.Sys.Setctty = s.isTerminal()
}

func (s *stdio) closeChildEnds() {
	for _, end := range s.childEnds {
		end.Close()
	}
}

// feed copies the client's input to the command. The command sees the end only of input that is complete.
func (s *stdio) feed(in io.Reader) {
	if _, err := io.Copy(s.in, in); err == nil {
		s.endInput()
	}
}

func (s *stdio) endInput() {
	if s.isTerminal() {
		_, _ = io.WriteString(s.in, endOfFile) // the command may have exited
	} else {
		s.in.Close()
	}
}

// copyOutput begins to copy the command's output.
func (s *stdio) copyOutput(out, errOut io.Writer) {
	s.copiers.Go(func() { s.copy(out, s.out) })
	if !s.isTerminal() {
		s.copiers.Go(func() { s.copy(errOut, s.errOut) })
	}
}

// copy reads on after a failed write, so that a command which is being hung up does not block.
func (s *stdio) copy(to io.Writer, from *os.File) {
	if err := channel.Copy(to, outputReader{s, from}); err != nil {
		_ = channel.Copy(io.Discard, outputReader{s, from})
	}
}

// outputReader ends at any error, which for a terminal is how its end shows.
type outputReader struct {
	*stdio
	file *os.File
}

func (r outputReader) Read(p []byte) (int, error) {
	if r.exited.Load() {
		_ = r.file.SetReadDeadline(time.Now().Add(outputGrace)) // if this fails, so does the read
	}
	n, err := r.file.Read(p)
	if err != nil && !hasUnread(r.file, err) {
		return n, io.EOF
	}
	return n, nil
}

// hasUnread reports whether a read timed out only because this process was stalled.
func hasUnread(file *os.File, err error) bool {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	raw, err := file.SyscallConn()
	return err == nil && fdpoll.Socket(raw, unix.POLLIN)
}

// awaitOutput follows the command's exit, and returns when all its output has been copied.
func (s *stdio) awaitOutput() {
	s.exited.Store(true)
	for _, file := range []*os.File{s.out, s.errOut} {
		_ = file.SetReadDeadline(time.Now().Add(outputGrace)) // a terminal has no errOut
	}
	s.copiers.Wait()
}

func (s *stdio) close() {
	s.closeChildEnds()
	for _, file := range []*os.File{s.in, s.out, s.errOut} {
		file.Close()
	}
}
