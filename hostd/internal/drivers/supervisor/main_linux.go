package supervisor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/logfile"
)

// daemonFD is the descriptor of a new supervisor's connection to the daemon.
const daemonFD = 3

// Main turns the process into a supervisor if it was started as one, and then
// never returns. Otherwise it returns at once.
func Main(kinds Kinds) {
	if os.Args[0] != processName {
		return
	}
	code := 0
	if supervise(kinds) != nil {
		code = 1
	}
	syscall.Exit(code)
}

// supervise does all it can before the launch command arrives, since a request
// is waiting from then on.
func supervise(kinds Kinds) error {
	// The program is killed when the thread that forked it ends.
	runtime.LockOSThread()
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // only a label for ps
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	// Handling these also undoes an inherited "ignore" for the program.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	conn, err := connOf(daemonFD)
	if err != nil {
		return err
	}
	daemon := newControlConn(conn)
	plain := &processTree{}
	plain.port, plain.portErr = allocatePort()
	warmCodecs()

	var first command
	if err := daemon.decoder.Decode(&first); err != nil || first.Program == nil {
		return err // a spare that the daemon never needed
	}
	r := &run{WorkloadConfig: WorkloadConfig{Program: *first.Program, Logs: logfile.NewWriter(first.Program.LogDir)}}
	if first.Verb == verbPrecreate {
		err = r.precreate(kinds, plain, daemon)
	}
	for len(signals) > 0 {
		<-signals // they were meant for a spare, not for this program
	}
	if err == nil {
		err = r.begin(daemon)
	}
	if err == nil && r.workload == nil {
		err = r.prepare(kinds, plain)
	}
	if err == nil {
		r.addr, err = r.workload.Start()
	}
	if err != nil {
		return r.failLaunch(daemon, err)
	}
	r.serve(daemon, signals)
	return nil
}

func (r *run) prepare(kinds Kinds, plain *processTree) error {
	if r.Kind == "" {
		plain.WorkloadConfig = r.WorkloadConfig
		r.workload = plain
		return plain.Prepare()
	}
	create := kinds[r.Kind]
	if create == nil {
		return fmt.Errorf("a version %d supervisor cannot run a %s", version, r.Kind)
	}
	workload, err := create(r.WorkloadConfig)
	if err != nil {
		return err
	}
	r.workload = workload
	return workload.Prepare()
}

// precreate prepares the workload, and waits until the daemon wants it or hangs up.
func (r *run) precreate(kinds Kinds, plain *processTree, daemon *controlConn) error {
	if err := r.prepare(kinds, plain); err != nil {
		return err
	}
	if err := daemon.sendReport(report{Kind: reportPrecreated}); err != nil {
		return err
	}
	return daemon.decoder.Decode(&command{})
}

// warmCodecs has encoding/json build its reflection caches.
func warmCodecs() {
	warm(command{Program: &Program{}})
	warm(report{})
	warm(record{BootID: bootID()})
}

func warm[T command | report | record](message T) {
	data, _ := json.Marshal(message)
	_ = json.Unmarshal(data, &message)
}
