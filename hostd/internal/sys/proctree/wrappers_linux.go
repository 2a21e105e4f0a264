package proctree

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A wrapper is a process that starts the app and waits for it, and does not reliably pass signals on.
var (
	shells = []string{"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"}
	// A launcher ends when its child does, and would pass a signal on only to a shell that then drops it.
	launchers = []string{"npm", "npm-cli", "npx", "npx-cli", "pnpm", "yarn", "tini", "dumb-init", "docker-init"}
)

// signalApp sends a signal once to the app whose main process is pid. If that process is only a
// wrapper, such as `sh -c` or `npm start`, the signal goes to what it runs. Any other process is
// the only one signalled, since it may manage workers of its own. signalApp returns the
// processes behind wrappers that it has signalled, which may outlive the main process.
func signalApp(pid int, signal syscall.Signal) (wrapped []int) {
	wrappers, apps := recipients(childFinder(), pid, signal)
	signalAll(wrappers, signal) // first, so that a shell does not go on to its next command
	signalAll(apps, signal)
	return slices.DeleteFunc(apps, func(app int) bool { return app == pid })
}

// recipients returns who is to get a signal that is meant for pid.
func recipients(childrenOf func(parent int) []int, pid int, signal syscall.Signal) (wrappers, apps []int) {
	isZombie := func(child int) bool { return len(commandLineOf(child)) == 0 }
	children := slices.DeleteFunc(childrenOf(pid), isZombie)
	program := programOf(pid)
	isShell := slices.Contains(shells, program)
	switch {
	case len(children) == 0, !isShell && !slices.Contains(launchers, program):
		return nil, []int{pid}
	case isShell && hasTrap(pid, children, signal):
		return nil, []int{pid}
	case isShell && endsApp(signal):
		wrappers = []int{pid}
	}
	for _, child := range children {
		moreWrappers, moreApps := recipients(childrenOf, child, signal)
		wrappers = append(wrappers, moreWrappers...)
		apps = append(apps, moreApps...)
	}
	return wrappers, apps
}

// endsApp reports whether a signal asks for an exit, and not for something like a reload.
func endsApp(signal syscall.Signal) bool {
	return signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGQUIT
}

// hasTrap reports whether a shell's script handles the signal itself. Shells catch SIGINT even
// without a trap, and for a trap on EXIT bash catches every fatal signal, down to SIGSEGV. The sign
// that is left then is that all children are background jobs, which a shell starts with SIGQUIT ignored.
func hasTrap(shell int, children []int, signal syscall.Signal) bool {
	if !inSignalSet(shell, "SigCgt", signal) {
		return false
	}
	catchesAll := inSignalSet(shell, "SigCgt", syscall.SIGSEGV)
	if !catchesAll && (signal != syscall.SIGINT || inSignalSet(shell, "SigCgt", syscall.SIGTERM)) {
		return true
	}
	return !slices.ContainsFunc(children, func(child int) bool { return !inSignalSet(child, "SigIgn", syscall.SIGQUIT) })
}

// inSignalSet reads a set of signals, such as SigCgt, from a process's status.
func inSignalSet(pid int, name string, signal syscall.Signal) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := bytes.Cut(status, []byte("\n"+name+":\t"))
	text, _, _ := bytes.Cut(rest, []byte("\n"))
	set, _ := strconv.ParseUint(string(text), 16, 64)
	return set&(1<<(signal-1)) != 0
}

// commandLineOf returns "" for a process that has exited.
func commandLineOf(pid int) string {
	commandLine, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	return string(commandLine)
}

// programOf returns the name of what a process runs: its command, or for Node.js its script.
func programOf(pid int) string {
	words := strings.FieldsFunc(commandLineOf(pid), func(r rune) bool { return r == 0 || r == ' ' }) // npm rewrites its own to "npm start"
	if len(words) > 1 && slices.Contains([]string{"node", "busybox"}, filepath.Base(words[0])) {
		words = words[1:]
	}
	if len(words) == 0 {
		return ""
	}
	name := filepath.Base(words[0])
	return strings.TrimSuffix(name, filepath.Ext(name))
}

// awaitExits reaps the caller's children until each of the given processes has ended. The caller
// must be their subreaper. Whoever signalled them bounds the wait, by killing them.
func awaitExits(pids []int) {
	for _, pid := range pids {
		for syscall.Kill(pid, 0) == nil {
			if reaped, _, _ := Reap(syscall.WNOHANG); reaped <= 0 {
				time.Sleep(5 * time.Millisecond)
			}
		}
	}
}

// Signaller signals an app, and remembers the wrapped processes that must get time to exit. It is
// safe for concurrent use, and its zero value is ready.
type Signaller struct {
	mu      sync.Mutex // guards the rest
	wrapped []int
	// mainExited is set once the main process has been reaped, and its id may be another's.
	mainExited bool
}

// Signal calls signalApp, or if the main process has gone, signals what it had wrapped.
func (s *Signaller) Signal(main int, signal syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.mainExited:
		signalAll(s.wrapped, signal)
	case signal == syscall.SIGKILL:
		signalAll(append(s.wrapped, main), signal)
	default:
		wrapped := signalApp(main, signal)
		if endsApp(signal) {
			s.wrapped = wrapped
		}
	}
}

// AwaitWrapped follows the reaping of the main process, and returns when the processes that
// were signalled behind it have ended too.
func (s *Signaller) AwaitWrapped() {
	s.mu.Lock()
	s.mainExited = true
	wrapped := s.wrapped
	s.mu.Unlock()
	awaitExits(wrapped)
}
