//go:build linux

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"rouse/internal/client"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/api"
)

// command returns a rouse command with more variables in its environment.
func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary(t), args...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// run returns what a command printed, and checks its exit code.
func run(t *testing.T, wantCode int, cmd *exec.Cmd) string {
	t.Helper()
	output, _ := cmd.CombinedOutput()
	if code := cmd.ProcessState.ExitCode(); code != wantCode {
		t.Errorf("%v exited with %d, want %d: %s", cmd.Args[1:], code, wantCode, output)
	}
	return string(output)
}

// running is a command whose output can be watched.
type running struct {
	*exec.Cmd
	t    *testing.T
	path string
}

func start(t *testing.T, cmd *exec.Cmd) *running {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	Check(t, err)
	defer output.Close()
	cmd.Stdout = output
	cmd.Stderr = output
	Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &running{cmd, t, output.Name()}
}

// await returns the groups of the first match in the output.
func (r *running) await(pattern string) (match []string) {
	r.t.Helper()
	Eventually(r.t, "the output has "+pattern, func() bool {
		output, _ := os.ReadFile(r.path)
		match = regexp.MustCompile(pattern).FindStringSubmatch(string(output))
		return match != nil
	})
	return match
}

func (r *running) interrupt() {
	r.t.Helper()
	Check(r.t, r.Process.Signal(os.Interrupt))
	Check(r.t, r.Wait())
}

func TestANewcomersFirstApp(t *testing.T) {
	a := &app{node: newNode(t), name: "my-shop", dir: filepath.Join(t.TempDir(), "My Shop")}
	inAppDir := func(wantCode int, args ...string) string {
		t.Helper()
		cmd := a.Rouse(t.Context(), args...)
		cmd.Dir = a.dir
		return run(t, wantCode, cmd)
	}
	Check(t, os.Mkdir(a.dir, 0o755))
	Check(t, os.Symlink(plainApp(), filepath.Join(a.dir, testapp.Command[0])))
	Contains(t, inAppDir(0, "status"), "There are no apps")
	Contains(t, inAppDir(3, "deploy"), "rouse init")
	inAppDir(0, "init", "--command", `sh -c "printf 'hi \033[2J\n'; CHATTER=20ms exec ./testapp testapp"`)
	Contains(t, inAppDir(1, "init"), "already exists")
	Contains(t, inAppDir(0, "deploy"), "Deployed my-shop at http://my-shop.localhost:")
	a.get("/")

	id := a.machine().ID
	Contains(t, inAppDir(0, "status"), id, "started", "ready")
	var listed []api.Machine
	Check(t, json.Unmarshal([]byte(inAppDir(0, "machine", "list", "--json")), &listed))
	Equal(t, "the listed machine", listed[0].ID, id)

	follower := start(t, a.Rouse(t.Context(), "logs", "-f", "-n", "10000", a.name))
	follower.await(id + ` stdout hi [^\x1b]*\[2J`)
	a.act(client.Restart)
	follower.await(`(?s)exited with code 0.*started as process.*line 3\n`)
	follower.interrupt()
	Equal(t, "lines with -n 2", strings.Count(inAppDir(0, "logs", "-n", "2"), "\n"), 2)

	Contains(t, inAppDir(0, "machine", "status", id), "launch", "restart", "exited with code 0")
	Contains(t, inAppDir(6, "machine", "stop", id, "0000"), `no machine "0000"`)
	Contains(t, inAppDir(1, "machine", "destroy", id), "stop it first")
	Contains(t, inAppDir(0, "machine", "destroy", id, "--force"), "destroyed")
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	n := newNode(t)
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"typo.toml": "regoin = 'ams'"})
	quiet := []string{"node", "--dir", dir, "--http", "127.0.0.1:0", "--api", "127.0.0.1:0"}
	for _, c := range []struct {
		env, args []string
		code      int
		want      string
	}{
		{nil, []string{"statsu"}, 2, "status"},
		{nil, []string{"machine", "nap"}, 2, `unknown command "nap"`},
		{nil, []string{"machine", "stop"}, 2, "--help"},
		{nil, []string{"status"}, 4, "rouse dev"},
		{[]string{"ROUSE_API=" + n.API}, []string{"status"}, 5, "ROUSE_TOKEN is not set"},
		{[]string{"ROUSE_API=" + n.API, "ROUSE_TOKEN=wrong"}, []string{"status"}, 5, "admin.token"},
		{[]string{"ROUSE_API=" + n.HTTP, "ROUSE_TOKEN=x"}, []string{"status"}, 1, "must be a URL"},
		{[]string{"ROUSE_API=http://" + n.HTTP, "ROUSE_TOKEN=x"}, []string{"status"}, 1, "is not a node's API"},
		{[]string{"ROUSE_NODE_HEAD_TIMEOUT=soon"}, quiet, 1, "ROUSE_NODE_HEAD_TIMEOUT"},
		{nil, append(quiet[:7:7], "--config", filepath.Join(dir, "typo.toml")), 1, `no setting "regoin"`},
		{nil, append(quiet[:7:7], "--driver", "magic"), 1, `no driver "magic"`},
		{nil, append(quiet[:7:7], "--http", n.HTTP), 1, "another address with --http"},
		{nil, append(quiet[:7:7], "--dir", n.StateDir()), 1, "in use by another process"},
	} {
		Contains(t, run(t, c.code, command(t, c.env, c.args...)), c.want)
	}
}

func TestNodeSettingsComeFromFlagsThenTheEnvironmentThenTheFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"node.toml": "name = 'file'\nregion = 'file'\nlog_format = 'json'\nhttp = '127.0.0.1:0'\napi = '127.0.0.1:0'"})
	env := []string{"ROUSE_NODE_CONFIG=" + filepath.Join(dir, "node.toml"), "ROUSE_NODE_NAME=env", "ROUSE_NODE_REGION=env", "ROUSE_NODE_DIR=" + dir}
	daemon := start(t, command(t, env, "node", "--name", "flag"))
	daemon.await(`"name":"flag","region":"env"`)
	daemon.interrupt()
}

func TestKeygen(t *testing.T) {
	t.Parallel()
	first := run(t, 0, command(t, nil, "keygen"))
	key, err := base64.StdEncoding.DecodeString(first)
	Check(t, err)
	Equal(t, "length", len(key), 32)
	Equal(t, "the same twice", run(t, 0, command(t, nil, "keygen")) == first, false)
}

func TestDevServesTheExampleAndLeavesNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			scratch := TempDir(t)
			cache := t.TempDir() // TempDir checks that no machine is left
			env := []string{"TMPDIR=" + scratch, "XDG_CACHE_HOME=" + cache}
			dev := start(t, command(t, env, "dev", "--http", "127.0.0.1:0"))
			port := dev.await(`http://hello.localhost:(\d+)`)[1]
			dev.await(`is asleep \(suspended\)`)
			got, err := visitor.Get(t.Context(), "127.0.0.1:"+port, "hello.localhost", "/")
			Check(t, err)
			Contains(t, got.Body, "Hello from machine")
			dev.await(`woke from suspended in [\d.]+ ms`)
			Contains(t, run(t, 0, command(t, env, "status")), "hello")
			Contains(t, run(t, 0, command(t, env, "dev", "visit", "syd")), "200 OK", "Hello from machine")
			dev.await(`on syd-\d\) was placed for a request`)

			if signal == syscall.SIGKILL {
				Check(t, dev.Process.Kill())
				return
			}
			dev.interrupt()
			left, err := os.ReadDir(scratch)
			Check(t, err)
			Equal(t, "files left", len(left), 0)
			Contains(t, run(t, 4, command(t, env, "status")), "no node to talk to")
		})
	}
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	Contains(t, run(t, 0, command(t, []string{"TMPDIR=" + TempDir(t)}, "dev", "--demo")), "desc=suspended", "visit 2", "desc=stopped", "desc=placed", " in iad.", "The standby on ams-1 serves")
}

func TestCompletionAsksTheNode(t *testing.T) {
	a := newNode(t).deploy("shop", settings{})
	Contains(t, a.rouse("__complete", "logs", ""), "shop\n")
	Contains(t, a.rouse("__complete", "machine", "stop", ""), a.machine().ID+"\tapp-1 of shop")
	Contains(t, a.rouse("__complete", "rollback", "--app", "shop", ""), "v1\tcomplete")
}
