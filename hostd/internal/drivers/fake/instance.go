package fake

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// refusingAddr refuses every connection, since nothing can listen on port 0.
const refusingAddr = "127.0.0.1:0"

var killed = machine.Exit{Code: 128 + int(syscall.SIGKILL), Signal: int(syscall.SIGKILL)}

// instance is one run, and implements driver.Instance.
type instance struct {
	// releaseVolume ends the run's use of its volume's server.
	releaseVolume func()

	number   uint64
	behavior Behavior
	log      *logfile.Writer
	addr     string
	env      []string
	server   http.Server
	serving  sync.WaitGroup
	exited   chan struct{} // closed once exit is set

	mu      sync.Mutex    // guards the rest
	resumed chan struct{} // set while the run is suspended, and closed when it resumes
	exit    machine.Exit
}

func newInstance(m driver.Machine, number uint64, behavior Behavior) *instance {
	return &instance{
		number:   number,
		behavior: behavior,
		log:      logfile.NewWriter(m.LogDir()),
		addr:     refusingAddr,
		exited:   make(chan struct{}),

		releaseVolume: func() {},
	}
}

// start acts out the behavior. If start fails, the run has ended.
func (i *instance) start(id string, env []string) error {
	b := i.behavior
	i.env = env
	err := b.LaunchError
	if err == nil && !b.NeverListen && !b.ExitAtOnce {
		err = i.listen(id, env)
	}
	if err != nil {
		i.end(machine.Exit{Code: -1, Error: err.Error()})
		return err
	}
	i.log.Note("started")
	for _, line := range b.Output {
		i.log.Line("stdout", line)
	}
	if b.ExitAtOnce {
		i.end(machine.Exit{Code: b.ExitCode})
	}
	return nil
}

func (i *instance) listen(id string, env []string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	handler := i.behavior.Handler
	if handler == nil {
		handler = defaultHandler(id, env)
	}
	i.addr = listener.Addr().String()
	i.server.Protocols = new(http.Protocols)
	i.server.Protocols.SetHTTP1(true)
	i.server.Protocols.SetUnencryptedHTTP2(true)
	bootedAt := time.Now().Add(i.behavior.BootTime)
	i.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !i.awaitResume() {
			panic(http.ErrAbortHandler)
		}
		if time.Now().Before(bootedAt) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	})
	i.serving.Go(func() { _ = i.server.Serve(listener) }) // it returns when end closes the server
	return nil
}

func defaultHandler(id string, env []string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/env" {
			fmt.Fprintln(w, strings.Join(env, "\n"))
			return
		}
		fmt.Fprint(w, id)
	}
}

// awaitResume keeps a new request waiting while the run is suspended, as a frozen process
// would. It reports false if the run ends first.
func (i *instance) awaitResume() bool {
	i.mu.Lock()
	resumed := i.resumed
	i.mu.Unlock()
	if resumed == nil {
		return true
	}
	select {
	case <-resumed:
		return true
	case <-i.exited:
		return false
	}
}

// end closes the run's listener and connections. It reports false if the run had already ended.
func (i *instance) end(exit machine.Exit) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if tasks.Over(i.exited) {
		return false
	}
	_ = i.server.Close()
	i.serving.Wait()
	i.resumed = nil
	i.exit = exit
	i.exit.ExitedAt = time.Now().UTC()
	i.log.Note(i.exit.String())
	i.log.Close()
	i.releaseVolume()
	close(i.exited)
	return true
}

func (i *instance) Addr() string            { return i.addr }
func (i *instance) FreedMB() int            { return 0 }
func (i *instance) Exited() <-chan struct{} { return i.exited }
func (i *instance) Exit() machine.Exit      { return i.exit }
func (i *instance) Release()                {}

func (i *instance) Usage(context.Context) (machine.Usage, error) { return i.behavior.Usage, nil }

func (i *instance) FoundSuspended() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.resumed != nil
}

func (i *instance) Suspend(context.Context, <-chan struct{}) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.resumed == nil && !tasks.Over(i.exited) {
		i.resumed = make(chan struct{})
	}
	return nil
}

func (i *instance) Resume(context.Context) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.resumed != nil {
		close(i.resumed)
		i.resumed = nil
	}
	return nil
}

func (i *instance) Signal(ctx context.Context, signal machine.Signal) error {
	switch {
	case signal == "SIGKILL":
		return i.Kill(ctx)
	case i.behavior.IgnoreSignals:
		return i.Resume(ctx)
	}
	i.end(machine.Exit{Code: i.behavior.ExitCode})
	return nil
}

func (i *instance) Kill(context.Context) error {
	i.end(killed)
	return nil
}
