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

	exited, leftOpen atomic.Bool
	copiers          sync.WaitGroup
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
	typed := &lastByte{Writer: s.in, last: '\n'}
	if _, err := io.Copy(typed, in); err != nil {
		return
	}
	if s.isTerminal() && typed.last != '\n' {
		s.endInput() // in mid-line, the first Ctrl-D only sends the line
	}
	s.endInput()
}

// lastByte remembers what was written last.
type lastByte struct {
	io.Writer
	last byte
}

func (w *lastByte) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.last = p[len(p)-1]
	}
	return w.Writer.Write(p)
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
	timedOut := errors.Is(err, os.ErrDeadlineExceeded)
	if err == nil || timedOut && polls(r.file, unix.POLLIN) { // a read also times out if this process was stalled
		return n, nil
	}
	if timedOut {
		r.leftOpen.Store(true)
	}
	return n, io.EOF
}

// polls reports whether a file has any of the events, has lost its other end, or is closed.
func polls(file *os.File, events int16) bool {
	raw, err := file.SyscallConn()
	return err != nil || fdpoll.Socket(raw, events)
}

// awaitOutput follows the command's exit, and returns when its output has been copied. It reports
// false if the output has only gone silent.
func (s *stdio) awaitOutput() (ended bool) {
	s.exited.Store(true)
	for _, file := range []*os.File{s.out, s.errOut} {
		_ = file.SetReadDeadline(time.Now().Add(outputGrace)) // a terminal has no errOut
	}
	s.copiers.Wait()
	return !s.leftOpen.Load()
}

// close keeps a pipe of input open for as long as any process can read it, in the background. Such
// a process has outlasted the command, and would take the pipe's end for the end of a whole input.
func (s *stdio) close() {
	s.closeChildEnds()
	s.out.Close()
	s.errOut.Close()
	if polls(s.in, 0) {
		s.in.Close()
		return
	}
	go func() {
		defer s.in.Close()
		for !polls(s.in, 0) {
			time.Sleep(time.Second)
		}
	}()
}
