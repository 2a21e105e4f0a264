package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"rouse/cmd/internal/handover"
)

const (
	// handoverVariable tells a successor which of its descriptors leads to its predecessor.
	handoverVariable = "ROUSE_HANDOVER_FD"
	// notifyVariable is where systemd listens for news of the unit's main process.
	notifyVariable = "NOTIFY_SOCKET"
)

// daemon is the process that runs a node.
type daemon struct {
	*Node
	shutdownTimeout time.Duration
	// program is the path by which the process was started, with no link resolved.
	program      string
	notifySocket string
	// carrying owns the departures' last requests.
	carrying sync.WaitGroup
}

// Run runs a node as this process, until ctx ends or the node is removed. On SIGUSR2 the binary that
// is then at the process's path takes over, and Run returns once its own connections have ended.
func Run(ctx context.Context, config Config, shutdownTimeout time.Duration) error {
	upgrades := make(chan os.Signal, 1)
	signal.Notify(upgrades, syscall.SIGUSR2)
	defer signal.Stop(upgrades)
	d := &daemon{shutdownTimeout: shutdownTimeout, program: ownPath(), notifySocket: takeVariable(notifyVariable)}
	defer d.carrying.Wait()
	predecessor, err := findPredecessor()
	if err != nil {
		return err
	}
	if d.Node, err = start(ctx, config, predecessor); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			config.Logger.Info("node is shutting down")
			return d.stop()
		case <-d.removed:
			err := d.retire()
			return errors.Join(err, d.stop())
		case <-upgrades:
			if goesOn, err := d.upgrade(ctx); !goesOn {
				return err
			}
		}
	}
}

func (d *daemon) stop() error {
	d.Withdraw()
	ctx, cancel := context.WithTimeout(context.Background(), d.shutdownTimeout)
	defer cancel()
	return d.Shutdown(ctx)
}

// upgrade hands the node over to a new process. If that fails, this process goes on, if need be with a new Node.
func (d *daemon) upgrade(ctx context.Context) (goesOn bool, err error) {
	logger := d.config.Logger
	logger.Info("node is upgrading", "program", d.program)
	cmd, successor, err := d.spawn()
	var departed *departure
	if err == nil {
		departed, err = d.handOver(ctx, cmd, successor)
	}
	if err == nil {
		logger.Info("a new process has taken over, and this one ends with its last connection", "pid", cmd.Process.Pid)
		d.notify("MAINPID=" + strconv.Itoa(cmd.Process.Pid))
		if ctx.Err() != nil { // the request to stop was meant for the node
			_ = cmd.Process.Signal(syscall.SIGTERM)
			ctx = context.WithoutCancel(ctx)
		}
		d.carry(ctx, departed)
		return false, nil
	}
	logger.Error("the upgrade failed, and this process goes on", "program", d.program, "error", err)
	if departed == nil {
		return true, nil
	}
	d.Node, err = departed.reopen(ctx)
	d.carry(ctx, departed)
	return err == nil, err
}

// handOver returns a departure if the node has let go of its directory, even with an error. It
// leaves no process behind after an error. Otherwise it never waits for the process, whose exit
// whoever started the node has to see.
func (d *daemon) handOver(ctx context.Context, cmd *exec.Cmd, successor *handover.Conn) (departed *departure, err error) {
	if err = d.awaitHello(successor); err == nil {
		departed, err = d.depart(ctx)
	}
	if err == nil {
		err = departed.offer(successor)
	}
	if err == nil {
		return departed, nil
	}
	// A process that has closed the connection is about to say why.
	const lastWords = time.Second
	successor.Close()
	defer time.AfterFunc(lastWords, func() { _ = cmd.Process.Kill() }).Stop()
	exit := cmd.Wait()
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		err = fmt.Errorf("the new process ended before it served: %w", cmp.Or(exit, errors.New("exit status 0")))
	}
	return departed, err
}

func (d *daemon) carry(ctx context.Context, departed *departure) {
	d.carrying.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, d.shutdownTimeout)
		defer cancel()
		departed.carry(ctx)
	})
}

// spawn starts the successor with this process's arguments, environment and output.
func (d *daemon) spawn() (*exec.Cmd, *handover.Conn, error) {
	if os.Getpid() == 1 {
		return nil, nil, errors.New("the node is process 1, whose exit would end its successor too: restart it instead")
	}
	ours, theirs, err := handover.Pair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	cmd := exec.Command(d.program, os.Args[1:]...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Env = append(os.Environ(), handoverVariable+"=3", notifyVariable+"="+d.notifySocket)
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, nil, err
	}
	return cmd, handover.NewConn(ours), nil
}

// findPredecessor returns nil unless this process was started by spawn.
func findPredecessor() (*handover.Conn, error) {
	text := takeVariable(handoverVariable)
	if text == "" {
		return nil, nil
	}
	fd, err := strconv.Atoi(text)
	var socket *net.UnixConn
	if err == nil {
		socket, err = handover.Adopt(os.NewFile(uintptr(fd), "handover"))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is set, which only a node that is being upgraded may do: %w", handoverVariable, err)
	}
	return handover.NewConn(socket), nil
}

// takeVariable keeps an environment variable from the node's children. runc would act on systemd's.
func takeVariable(name string) string {
	value := os.Getenv(name)
	_ = os.Unsetenv(name) // it fails only for a name that cannot be set
	return value
}

// ownPath prefers the path that was typed, so that an upgrade follows a link that has been changed.
func ownPath() string {
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		path, _ = os.Executable() // without it an upgrade fails, and says so
	}
	path, _ = filepath.Abs(path)
	return path
}

// notify sends systemd a line, if it listens.
func (d *daemon) notify(line string) {
	if d.notifySocket == "" {
		return
	}
	conn, err := net.Dial("unixgram", d.notifySocket)
	if err == nil {
		defer conn.Close()
		_, err = conn.Write([]byte(line))
	}
	if err != nil {
		d.config.Logger.Error("systemd was not told of the node's new process", "error", err)
	}
}
