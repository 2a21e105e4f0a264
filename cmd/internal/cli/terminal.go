package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"rouse/internal/model/channel"
)

// linuxSignals has the signals that are passed on to a command, with their numbers in the machine.
var linuxSignals = map[os.Signal]int{
	syscall.SIGHUP: 1, syscall.SIGINT: 2, syscall.SIGQUIT: 3, syscall.SIGUSR1: 10, syscall.SIGUSR2: 12, syscall.SIGTERM: 15,
}

// interruptsToLeave is how many times SIGINT or SIGTERM has to come before a command that ignores it is left.
const interruptsToLeave = 3

// terminalOf returns the descriptor of a stream that is a terminal.
func terminalOf(stream io.Reader) (fd int, ok bool) {
	file, isFile := stream.(*os.File)
	if !isFile {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// hasTerminal reports whether both the input and the output are a terminal.
func hasTerminal(cmd *cobra.Command) bool {
	_, typed := terminalOf(cmd.InOrStdin())
	return typed && showsOutput(cmd)
}

func showsOutput(cmd *cobra.Command) bool {
	file, isFile := cmd.OutOrStdout().(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// terminalSize returns the size of the user's terminal, or the usual one.
func terminalSize(cmd *cobra.Command) channel.Size {
	fd, _ := terminalOf(cmd.InOrStdin())
	columns, rows, _ := term.GetSize(fd) // an error leaves them zero
	return channel.Size{Rows: uint16(cmp.Or(rows, 24)), Columns: uint16(cmp.Or(columns, 80))}
}

// newTerminal returns the size and the value of TERM for a command that is to have a terminal.
func newTerminal(cmd *cobra.Command) (size *channel.Size, termName string) {
	if !showsOutput(cmd) {
		warn(cmd, []string{"a terminal changes line ends and mixes in the error output: leave it out to get the bytes unchanged"})
	}
	return new(terminalSize(cmd)), cmp.Or(os.Getenv("TERM"), "xterm")
}

// stdio is how a command in a machine is joined to this process.
type stdio struct {
	terminal bool
	// noInput gives the command an empty input, and leaves this process's unread.
	noInput bool
	// passesEndings is set if SIGINT, SIGTERM and SIGHUP go to the command, as the other signals always do.
	passesEndings bool
}

// run returns when the command has ended.
func (s stdio) run(ctx context.Context, cmd *cobra.Command, call *channel.Call) (channel.Exit, error) {
	streams := channel.Streams{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
	fd, typed := terminalOf(cmd.InOrStdin())
	if s.noInput || !canRead(cmd.InOrStdin()) {
		streams.In = nil
	} else if typed && s.terminal {
		if cooked, err := term.MakeRaw(fd); err == nil {
			defer func() { _ = term.Restore(fd, cooked) }()
		}
	}

	var passing sync.WaitGroup
	defer passing.Wait()
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, s.signals()...)
	defer signal.Stop(signals)
	passing.Go(func() { passSignals(ctx, cmd, call, signals, leave) })

	exit, err := call.Run(ctx, streams)
	if errors.Is(err, channel.ErrBroken) {
		err = fmt.Errorf("%w: a node may have restarted, or the token been revoked", err)
	}
	return exit, err
}

// canRead reports false for the write-only input that nohup gives, and for the terminal of a job in
// the background, which a read would stop.
func canRead(input io.Reader) bool {
	file, isFile := input.(*os.File)
	if !isFile {
		return true
	}
	flags, _ := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	foreground, notTerminal := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	return flags&unix.O_ACCMODE != unix.O_WRONLY && (notTerminal != nil || foreground == syscall.Getpgrp())
}

// signals leaves out those that this process ignores, as it does SIGHUP under nohup.
func (s stdio) signals() []os.Signal {
	signals := []os.Signal{syscall.SIGWINCH}
	for passed := range linuxSignals {
		ends := isInterrupt(passed) || passed == syscall.SIGHUP
		if !signal.Ignored(passed) && (s.passesEndings || !ends) {
			signals = append(signals, passed)
		}
	}
	return signals
}

func isInterrupt(s os.Signal) bool { return s == syscall.SIGINT || s == syscall.SIGTERM }

func passSignals(ctx context.Context, cmd *cobra.Command, call *channel.Call, signals <-chan os.Signal, leave context.CancelCauseFunc) {
	for interrupts := 0; ; {
		var received os.Signal
		select {
		case received = <-signals:
		case <-ctx.Done():
			return
		}
		if isInterrupt(received) {
			interrupts++
		}
		switch {
		case received == syscall.SIGWINCH:
			call.Resize(terminalSize(cmd))
		case interrupts >= interruptsToLeave:
			leave(errors.New("the command did not end, and was hung up"))
		default:
			call.Signal(linuxSignals[received])
		}
	}
}
