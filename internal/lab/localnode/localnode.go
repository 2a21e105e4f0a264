// Package localnode runs `rouse node` as a child process on loopback, for load
// tests and end-to-end tests. It uses only what a user can reach.
package localnode

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/wan"
	"rouse/internal/model/api"
)

const timeout = time.Minute

// Node is a node that can be stopped, killed and started again on one directory.
type Node struct {
	// Command is the rouse binary, after any wrapper such as prlimit.
	Command []string
	// Dir gets the node's directory and its log.
	Dir        string
	Name       string
	Flags, Env []string
	// Site is set for a member of a cluster, and Seed if it did not found that. It
	// is told to join Seed only while its directory is empty.
	Site *wan.Site
	Seed *Node

	// Start sets these, and they change with each start.
	HTTP, HTTPS, API, Token string
	Client                  *client.Client

	// current is the process that serves, and replaced are those that did before upgrades.
	current  *process
	replaced []*process
}

// StateDir is the node's --dir.
func (n *Node) StateDir() string { return filepath.Join(n.Dir, "state") }

// Log returns what the node has logged since it was last started.
func (n *Node) Log() string {
	log, _ := os.ReadFile(n.logPath())
	return string(log)
}

func (n *Node) logPath() string { return filepath.Join(n.Dir, "node.log") }

// PID returns the id of the process that serves, which an upgrade changes.
func (n *Node) PID() int { return n.current.Pid }

// Running reports whether the node was started, and not stopped since.
func (n *Node) Running() bool { return n.current != nil }

// Start returns once the node serves.
func (n *Node) Start() error {
	log, err := os.Create(n.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := n.command(context.Background(), n.arguments()...)
	cmd.Stderr = log
	cmd.Env = append(os.Environ(), n.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must leave it up to be cleaned
	if err := cmd.Start(); err != nil {
		return err
	}
	child := watchChild(cmd)
	n.current = child

	for deadline := time.After(timeout); !n.readAddresses(); {
		select {
		case <-child.exited:
			n.current = nil
			return fmt.Errorf("the node did not start (%w): %s", child.err, n.Log())
		case <-deadline:
			n.Kill()
			return fmt.Errorf("the node did not start within %s: %s", timeout, n.Log())
		case <-time.After(2 * time.Millisecond):
		}
	}
	token, err := n.readToken()
	if token != n.Token { // nodes that restart together read their seed's, so it is not written without need
		n.Token = token
	}
	n.Client = client.New(n.API, n.Token)
	return err
}

func (n *Node) readToken() (string, error) {
	if n.Seed != nil {
		return n.Seed.Token, nil
	}
	token, err := os.ReadFile(filepath.Join(n.StateDir(), "admin.token"))
	return strings.TrimSpace(string(token)), err
}

func (n *Node) arguments() []string {
	args := []string{
		"node", "--dir", n.StateDir(), "--name", cmp.Or(n.Name, "local"), "--http", "127.0.0.1:0", "--api", "127.0.0.1:0", "--log-format", "json",
	}
	if n.Site != nil {
		args = append(args, "--bind", n.Site.Bind.String(), "--advertise", n.Site.Advertise.String())
	}
	if _, err := os.Stat(n.StateDir()); err != nil && n.Seed != nil {
		args = append(args, "--join", n.Seed.Site.Advertise.String())
	}
	return append(args, n.Flags...)
}

func (n *Node) readAddresses() bool {
	for line := range strings.Lines(n.Log()) {
		var entry struct{ Msg, HTTP, HTTPS, API string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == api.ServingMessage {
			n.HTTP = entry.HTTP
			n.HTTPS = entry.HTTPS
			n.API = "http://" + entry.API
			return true
		}
	}
	return false
}

func (n *Node) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, n.Command[0], append(n.Command[1:len(n.Command):len(n.Command)], args...)...)
}

// Rouse returns a rouse command that is aimed at the node.
func (n *Node) Rouse(ctx context.Context, args ...string) *exec.Cmd {
	cmd := n.command(ctx, args...)
	cmd.Env = append(os.Environ(), "ROUSE_API="+n.API, "ROUSE_TOKEN="+n.Token)
	return cmd
}

// Deploy runs `rouse deploy` on dir.
func (n *Node) Deploy(ctx context.Context, dir string, flags ...string) error {
	if output, err := n.Rouse(ctx, append([]string{"deploy", dir}, flags...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("deploy: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// Stop shuts the node down, and leaves its machines running. A replaced process is shutting down
// already, and a signal would cut that short, so Stop only waits for it.
func (n *Node) Stop() error {
	_ = n.current.Signal(syscall.SIGTERM) // if it has exited, the wait says how
	return n.awaitEnd()
}

// Kill is kill -9 of each of the node's processes.
func (n *Node) Kill() {
	_ = n.signalAll(syscall.SIGKILL) // they may have exited
	_ = n.awaitEnd()
}

// Pause is SIGSTOP of each of the node's processes.
func (n *Node) Pause() error { return n.signalAll(syscall.SIGSTOP) }

// Resume undoes Pause.
func (n *Node) Resume() error { return n.signalAll(syscall.SIGCONT) }

func (n *Node) signalAll(signal syscall.Signal) error {
	for _, p := range n.lingering() {
		_ = p.Signal(signal) // it may exit at any moment
	}
	return n.current.Signal(signal)
}

func (n *Node) awaitEnd() error {
	last := n.current
	n.current = nil
	if n.Client != nil {
		n.Client.Close()
	}
	err := last.await()
	return errors.Join(err, n.AwaitReplaced())
}

// Close destroys every app, so that no process is left, and stops the node.
func (n *Node) Close() error {
	if !n.Running() {
		if err := n.Start(); err != nil {
			return err
		}
	}
	return errors.Join(n.destroyApps(), n.Stop())
}

func (n *Node) destroyApps() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*timeout)
	defer cancel()
	apps, err := n.Client.Apps(ctx)
	return errors.Join(append(tasks.Each(apps, func(app api.App) error { return n.Client.DeleteApp(ctx, app.Name) }), err)...)
}

// FreePort returns a loopback port for a program that cannot pick its own.
func FreePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}
