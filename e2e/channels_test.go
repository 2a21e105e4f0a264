//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/channel"
	"rouse/internal/model/machine"
)

// noise returns bytes of every value, and more of them than a channel's window.
func noise() []byte {
	data := make([]byte, channel.Window+channel.Window/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// tool returns the command line that runs one of the probe's tools. how is the command with its flags.
func (a *app) tool(how string, args ...string) *exec.Cmd {
	words := append(strings.Fields(how), "--app", a.name, "--", "./probe", "tool")
	return a.Rouse(a.t.Context(), append(words, args...)...)
}

// wantBytesBack checks that binary input comes back whole, apart from the error output, with an exit code.
func (a *app) wantBytesBack(how string) {
	a.t.Helper()
	var stdout, stderr bytes.Buffer
	cat := a.tool(how, "cat", "42")
	cat.Stdin = bytes.NewReader(noise())
	cat.Stdout = &stdout
	cat.Stderr = &stderr
	ErrorContains(a.t, cat.Run(), "exit status 42")
	Contains(a.t, stderr.String(), "copied")
	Equal(a.t, fmt.Sprint("its ", stdout.Len(), " bytes of output equal the input"), bytes.Equal(stdout.Bytes(), noise()), true)
}

func (s subject) runsCommands() {
	s.wantMemory(func() {
		s.act(client.Suspend)
		s.wantBytesBack("exec")
	})
	event := s.events("exec")[0]
	Equal(s.t, "the event", event.Detail+" by "+event.User, "ran probe by admin@"+s.machine().Host)

	Contains(s.t, run(s.t, 0, s.tool("exec -e EXTRA=1", "self")), "KEY="+sealed, "EXTRA=1", "FLY_MACHINE_ID="+s.id)
	Contains(s.t, run(s.t, 127, s.Rouse(s.t.Context(), "exec", "-a", s.name, "absent")), `"absent" is not in the machine's PATH`)
	if s.driver == machine.Process {
		Contains(s.t, run(s.t, 125, s.tool("exec -u 1234", "self")), "only the node's own user")
		return
	}
	Contains(s.t, run(s.t, 0, s.tool("exec -u 1234:99", "self")), "1234:99")
	Contains(s.t, run(s.t, 127, s.Rouse(s.t.Context(), "console", "-a", s.name)), "neither bash nor sh")
}

// screen is a command on a terminal.
type screen struct {
	*exec.Cmd
	t        *testing.T
	keyboard *os.File

	mu    sync.Mutex // guards shown
	shown []byte
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *screen {

	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 101, Rows: 31})
	Check(t, err)
	s := &screen{Cmd: cmd, t: t, keyboard: keyboard}
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(s, keyboard) })
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's context has ended it, if the test has not
		reading.Wait()
		keyboard.Close()
	})
	return s
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shown = append(s.shown, p...)
	return len(p), nil
}

func (s *screen) await(text string) {
	s.t.Helper()
	var shown string
	defer func() { Contains(s.t, shown, text) }()
	Eventually(s.t, "the terminal shows "+text, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		shown = string(s.shown)
		return strings.Contains(shown, text)
	})
}

func (s *screen) press(keys string) {
	_, err := s.keyboard.WriteString(keys)
	Check(s.t, err)
}

// wantTerminal checks a terminal's size and its changes, and that Ctrl-C is typed into the machine.
func (a *app) wantTerminal(how string) {
	s := onTerminal(a.t, a.tool(how, "wait"))
	s.await("waiting at 101x31")
	Check(a.t, pty.Setsize(s.keyboard, &pty.Winsize{Cols: 55, Rows: 44}))
	s.await("window changed at 55x44")
	s.press("\x03")
	ErrorContains(a.t, s.Wait(), "exit status 9")
}

func (s subject) passesSignalsAndSizes() {
	s.wantTerminal("exec -t")

	// The input is more than the command reads, so the signals have to get past it.
	cmd := s.tool("exec", "wait")
	cmd.Stdin = io.MultiReader(bytes.NewReader(noise()), bytes.NewReader(noise()))
	waiting := start(s.t, cmd)
	waiting.await("waiting")
	Check(s.t, waiting.Process.Signal(syscall.SIGUSR1))
	waiting.await("user defined signal 1")
	Check(s.t, waiting.Process.Signal(syscall.SIGTERM))
	ErrorContains(s.t, waiting.Wait(), "exit status 9")
}

func (s subject) processes() (list []channel.Process) {
	s.t.Helper()
	Check(s.t, json.Unmarshal([]byte(s.ok(s.call(http.MethodGet, "/v1/apps/probe/machines/"+s.id+"/ps", "")).body), &list))
	return list
}

func (s subject) hangsUp() {
	cmd := s.tool("exec", "save", "half")
	input, err := cmd.StdinPipe()
	Check(s.t, err)
	saving := start(s.t, cmd)
	saving.await("reading")
	_, err = input.Write(noise())
	Check(s.t, err)
	Equal(s.t, "processes", len(s.processes()), 2)
	Check(s.t, saving.Process.Kill())
	Eventually(s.t, "the command has gone", func() bool { return len(s.processes()) == 1 })
	Contains(s.t, s.ask("read", "half"), "no such file")

	waiting := start(s.t, s.tool("exec", "wait"))
	waiting.await("waiting")
	s.act(client.Suspend)
	waiting.await("the machine is suspend")
	ErrorContains(s.t, waiting.Wait(), "exit status 125")
	s.count()
	Eventually(s.t, "the command has gone", func() bool { return len(s.processes()) == 1 })
}

func (s subject) copiesFiles() {
	dir := s.t.TempDir()
	WriteFiles(s.t, dir, map[string]string{"tree/deep/noise": string(noise()), "tree/empty": ""})
	Check(s.t, os.Symlink("deep/noise", dir+"/tree/link"))
	s.rouse("cp", "-a", s.name, dir+"/tree", ":")
	Equal(s.t, "the app reads the copy", s.ask("read", "tree/link") == string(noise()), true)
	s.rouse("cp", "-a", s.name, ":tree", dir+"/back")
	back, err := os.ReadFile(dir + "/back/link")
	Check(s.t, err)
	Equal(s.t, "it has come back", bytes.Equal(back, noise()), true)
	Equal(s.t, "the event", s.events("cp")[0].Detail, "from tree")
	Contains(s.t, run(s.t, 1, s.Rouse(s.t.Context(), "cp", "-a", s.name, ":absent", dir)), "in the machine", "no such file")
}

// forward runs `rouse proxy`, and returns its local address.
func (a *app) forward(port int) (proxy *running, addr string) {
	proxy = start(a.t, a.Rouse(a.t.Context(), "proxy", "-a", a.name, fmt.Sprint("0:", port)))
	return proxy, proxy.await(`Forwarding (\S+) `)[1]
}

func (s subject) forwardsPort() {
	proxy, addr := s.forward(8080)
	web := &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	before := s.count()
	s.act(client.Suspend)
	for i := 1; i <= 2; i++ {
		Equal(s.t, "the count", read(web.Get("http://"+addr+"/count")).body, fmt.Sprint(before+i))
	}
	Equal(s.t, "events for two connections", len(s.events("proxy")), 1)
	proxy.interrupt()
}

func (s subject) showsUsage() {
	main := s.processes()[0]
	Equal(s.t, "the main process", fmt.Sprint(main.Command, len(main.ListenSockets), main.RSS > 0), fmt.Sprint("./probe", 1, true))
	if s.driver != machine.Process {
		s.ask("fill", "/var/data/ballast", "20")
	}
	Eventually(s.t, "it has been measured", func() bool {
		usage := s.machine().Usage
		return usage.MemoryBytes > 1<<20 && usage.CPUSeconds > 0
	})
	if s.driver == machine.Process {
		return
	}
	Eventually(s.t, "the volume's use is known", func() bool {
		s.wantMemory(func() { s.act(client.Suspend) })
		return s.machine().Usage.Volume.UsedBytes >= 20<<20
	})
	volume := s.machine().Usage.Volume
	if volume.UsedBytes > 100<<20 || volume.TotalBytes < 900<<20 || volume.TotalBytes > 1<<30 {
		s.t.Errorf("a volume of 1 GB with a file of 20 MB has %+v", volume)
	}
}

func (s subject) suspendsItself() {
	socket := "/.fly/api"
	if s.driver == machine.Process {
		socket = filepath.Join(s.StateDir(), "private.sock")
	}
	s.ask("socket", socket, "/v1/apps/probe/machines/00000000000000/stop")
	Eventually(s.t, "another machine's route is refused", func() bool { return strings.Contains(s.output(), "the socket answered 400") })
	s.wantMemory(func() {
		s.ask("socket", socket, "/v1/apps/probe/machines/"+s.id+"/suspend")
		s.await(machine.Suspended)
	})
	Eventually(s.t, "it has its answer", func() bool { return strings.Contains(s.output(), `the socket answered 200 {"ok":true}`) })
}

func (s subject) attachesToJobs() {
	s.wantBytesBack("machine run --rm")
	s.wantTerminal("machine run --rm -t")
	Equal(s.t, "machines", len(s.machines()), 1)
}
