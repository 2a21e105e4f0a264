package supervisor

import (
	"encoding/json"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/logfile"
	"rouse/hostd/internal/sys/unixsocket"
)

const (
	// processName is a supervisor's os.Args[0], by which Main knows that it is a supervisor.
	processName = "rouse-supervisor"
	// nodeFD is the descriptor on which a new supervisor inherits its connection to the node.
	nodeFD = 3
)

// Main turns the process into a supervisor if a Launcher started it, and then never returns.
// In any other process Main returns at once.
func Main(kinds Kinds) {
	if os.Args[0] != processName {
		return
	}
	if err := supervise(kinds); err != nil {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// supervise is the whole life of a supervisor. It does all it can before the first command arrives,
// since from then on a request may be waiting.
func supervise(kinds Kinds) error {
	// Pdeathsig kills a child when the thread that forked it ends, so this thread has to last.
	runtime.LockOSThread()
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // only a label for ps
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	// Handling these signals also keeps the app from inheriting them as ignored.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	conn, err := unixsocket.FromFD(nodeFD)
	if err != nil {
		return err
	}
	node := newControlConn(conn)
	tree := newProcessTree()
	warmJSONCaches()

	first, err := node.receiveCommand()
	if err != nil || first.Program == nil {
		return err // the node never needed this spare
	}
	r := &run{
		WorkloadConfig: WorkloadConfig{Program: *first.Program, Logs: logfile.NewWriter(first.Program.LogDir)},
		kinds:          kinds,
		defaultTree:    tree,
		conns:          map[*controlConn]struct{}{},
	}
	if first.Verb == verbPrecreate {
		if err := r.precreate(node); err != nil {
			return r.failLaunch(node, err)
		}
	}
	for len(signals) > 0 {
		<-signals // signals so far were meant for a waiting supervisor, not for the app
	}
	if err := r.launch(node); err != nil {
		return r.failLaunch(node, err)
	}
	r.serve(node, signals)
	return nil
}

// warmJSONCaches has encoding/json build its reflection caches now, and not during the launch.
func warmJSONCaches() {
	warmJSONCache(command{Program: &Program{}})
	warmJSONCache(report{})
	warmJSONCache(record{BootID: bootID()})
}

func warmJSONCache[T command | report | record](message T) {
	data, _ := json.Marshal(message)
	_ = json.Unmarshal(data, &message)
}
