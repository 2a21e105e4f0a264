package supervisor

import (
	"errors"
	"os"
	"sync"
	"time"

	"rouse/hostd/internal/logfile"
)

// flushTimeout bounds the wait for a pipe that was passed out of the machine.
const flushTimeout = time.Second

// Output is the pipes that a program prints into.
type Output struct {
	// Stdout and Stderr are the program's ends.
	Stdout, Stderr *os.File

	stdout, stderr *os.File
	copying        sync.WaitGroup
}

// NewOutput returns pipes that live as long as the supervisor.
func NewOutput() (*Output, error) {
	var o Output
	var first, second error
	o.stdout, o.Stdout, first = os.Pipe()
	o.stderr, o.Stderr, second = os.Pipe()
	return &o, errors.Join(first, second)
}

// Log begins to copy the output, which until then waits in the pipes.
func (o *Output) Log(logs *logfile.Writer) {
	o.copying.Go(func() { logs.Copy("stdout", o.stdout) })
	o.copying.Go(func() { logs.Copy("stderr", o.stderr) })
}

// Flush returns when all of it is logged.
func (o *Output) Flush() {
	o.Stdout.Close()
	o.Stderr.Close()
	_ = o.stdout.SetReadDeadline(time.Now().Add(flushTimeout))
	_ = o.stderr.SetReadDeadline(time.Now().Add(flushTimeout))
	o.copying.Wait()
}
