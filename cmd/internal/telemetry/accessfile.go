package telemetry

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// standardOutput is the path that stands for the node's own output.
const standardOutput = "-"

// accessFile appends to whatever file is at a path, so that a rotation needs no signal. Only one
// goroutine may use it.
type accessFile struct {
	path string
	file *os.File // nil while the path cannot be opened
	// midLine is set if a write has failed within a line.
	midLine bool
}

// openAccessFile accepts a named pipe that has no reader yet.
func openAccessFile(path string) (*accessFile, error) {
	f := &accessFile{path: path}
	err := f.open()
	if errors.Is(err, syscall.ENXIO) && isPipe(path) {
		err = nil
	}
	return f, err
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

func (f *accessFile) open() (err error) {
	if f.path != standardOutput {
		// Without O_NONBLOCK, opening a named pipe waits for its reader.
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NONBLOCK, 0o640)
		return err
	}
	// Go ends a process that writes to a broken pipe at descriptor 1, but not at a copy of it.
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	f.file = os.NewFile(uintptr(fd), "standard output")
	return nil
}

// write returns how many bytes of the lines it has written.
func (f *accessFile) write(lines []byte) (written int, err error) {
	if f.wasRotated() {
		f.close()
		f.midLine = false
	}
	if f.file == nil {
		err = f.open()
	}
	if err == nil && f.midLine {
		_, err = f.file.WriteString("\n")
	}
	if err != nil {
		return 0, err
	}
	written, err = f.file.Write(lines)
	f.midLine = written > 0 && lines[written-1] != '\n'
	return written, err
}

// wasRotated reports whether the open file has been renamed or removed.
func (f *accessFile) wasRotated() bool {
	if f.file == nil || f.path == standardOutput {
		return false
	}
	opened, openedErr := f.file.Stat()
	atPath, pathErr := os.Stat(f.path)
	return openedErr != nil || pathErr != nil || !os.SameFile(opened, atPath)
}

func (f *accessFile) close() {
	if f.file != nil {
		f.file.Close() // nothing is buffered
		f.file = nil
	}
}
