package supervisor

import (
	"os"
	"sync"
	"time"

	"rouse/hostd/internal/logfile"
)

// flushTimeout bounds the wait for the end of the output. A pipe never ends if the app has passed it
// to a process outside the machine.
const flushTimeout = time.Second

// Output is the pair of pipes that carry an app's output to its log files.
type Output struct {
	// Stdout and Stderr are the write ends, for the app.
	Stdout, Stderr *os.File

	stdoutReader, stderrReader *os.File
	copiers                    sync.WaitGroup
}

// NewOutput creates the pipes. Their read ends stay open until the supervisor exits.
func NewOutput() (o *Output, err error) {
	o = &Output{}
	if o.stdoutReader, o.Stdout, err = os.Pipe(); err != nil {
		return nil, err
	}
	if o.stderrReader, o.Stderr, err = os.Pipe(); err != nil {
		return nil, err
	}
	return o, nil
}

// CopyTo begins to copy the output to logs in the background. Until then the output waits in the pipes.
func (o *Output) CopyTo(logs *logfile.Writer) {
	o.copiers.Go(func() { logs.Copy("stdout", o.stdoutReader) })
	o.copiers.Go(func() { logs.Copy("stderr", o.stderrReader) })
}

// Flush closes the write ends, and returns when all the output has been copied.
func (o *Output) Flush() {
	o.Stdout.Close()
	o.Stderr.Close()
	_ = o.stdoutReader.SetReadDeadline(time.Now().Add(flushTimeout))
	_ = o.stderrReader.SetReadDeadline(time.Now().Add(flushTimeout))
	o.copiers.Wait()
}
