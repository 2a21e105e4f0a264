package supervisor

import (
	"encoding/json"
	"errors"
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
func Main() {
	if os.Args[0] != processName {
		return
	}
	code := 0
	if supervise() != nil {
		code = 1
	}
	syscall.Exit(code)
}

// supervise does all it can before the launch command arrives, since a request
// is waiting from then on.
func supervise() error {
	// The program is killed when the thread that forked it ends.
	runtime.LockOSThread()
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // only a label for ps
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	// Handling these also undoes an inherited "ignore" for the program.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	daemon, err := linkFromFile(os.NewFile(daemonFD, "daemon"))
	if err != nil {
		return err
	}
	port, portErr := reservePort()
	warmCodecs()

	var launch command
	if err := daemon.decoder.Decode(&launch); err != nil || launch.Program == nil {
		return err // a spare that the daemon never needed
	}
	for len(signals) > 0 {
		<-signals // they were meant for a spare, not for this program
	}
	if portErr == nil && !port.free() {
		port, portErr = reservePort()
	}
	r := &run{program: *launch.Program, port: port, logs: logfile.NewWriter(launch.Program.LogDir)}
	if err = portErr; err == nil {
		err = r.start(daemon)
	}
	switch {
	case errors.Is(err, errLocked):
		return daemon.report(report{Kind: reportTaken})
	case err != nil:
		r.logs.Note("could not start: " + err.Error())
		return daemon.report(report{Kind: reportRefused, Error: err.Error()})
	}
	r.serve(daemon, signals)
	return nil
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
