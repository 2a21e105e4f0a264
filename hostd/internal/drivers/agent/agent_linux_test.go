package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/channel"
)

func newAgent(t *testing.T) *Agent {
	t.Parallel()
	return &Agent{Env: []string{"PATH=" + os.Getenv("PATH")}, WorkDir: TempDir(t), Start: StartAndWait}
}

// dial returns a connection to the agent, and has the test wait for the agent's end of it.
func dial(t *testing.T, a *Agent) net.Conn {
	ours, theirs := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { a.Serve(theirs) })
	t.Cleanup(func() {
		ours.Close()
		serving.Wait()
	})
	return ours
}

func begin(t *testing.T, a *Agent, req channel.Request) *channel.Call {
	t.Helper()
	call, err := channel.Begin(t.Context(), dial(t, a), req)
	Check(t, err)
	return call
}

func shell(script string) channel.Request {
	return channel.Request{Action: channel.Exec, Args: []string{"sh", "-c", script}}
}

func exists(a *Agent, name string) bool {
	_, err := os.Stat(a.resolve(name))
	return err == nil
}

func TestACommandEndsThoughAProcessInTheBackgroundHasItsOutput(t *testing.T) {
	a := newAgent(t)
	var output bytes.Buffer
	exit, err := begin(t, a, shell("(until [ -e done ]; do sleep 0.05; done; rm done) & echo begun; kill -TERM $$")).
		Run(t.Context(), channel.Streams{Out: &output, Err: &output})
	WriteFiles(t, a.WorkDir, map[string]string{"done": ""})
	Eventually(t, "the process in the background has seen the file", func() bool { return !exists(a, "done") })
	Check(t, err)
	Equal(t, "the output", output.String(), "begun\nrouse: the command has left a process that has its output open: what that prints from now on is lost\n")
	Equal(t, "the exit", exit, channel.Exit{Code: 143, Signal: 15})
}

func TestInputThatFailsNeverLooksComplete(t *testing.T) {
	a := newAgent(t)
	// One reader is in another process group and has a trap, and one is in a session of its own.
	WriteFiles(t, a.WorkDir, map[string]string{"restore": `#!/bin/sh
		trap 'sleep 0.2; touch tidied; exit' HUP
		echo $$ > $1; cat > part && touch whole`})
	call := begin(t, a, shell("exec 3<&0; setsid ./restore escaped <&3 & timeout 600 ./restore grouped; true"))
	Eventually(t, "both read", func() bool { return exists(a, "escaped") && exists(a, "grouped") })
	input := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("the disk failed")))
	_, err := call.Run(t.Context(), channel.Streams{In: input, Out: io.Discard, Err: io.Discard})
	ErrorContains(t, err, "the disk failed")
	Eventually(t, "the trap has had its time", func() bool { return exists(a, "tidied") })

	t.Cleanup(func() { // before the check for processes that are left
		text, _ := os.ReadFile(a.resolve("escaped"))
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		Check(t, err)
		Check(t, syscall.Kill(-pid, syscall.SIGKILL))
	})
	time.Sleep(200 * time.Millisecond) // so that the channel ends, and a reader that sees the input end can act on it
	Equal(t, "a reader took it for the whole", exists(a, "whole"), false)
}

func TestInputThatEndsInMidLineEndsOnATerminal(t *testing.T) {
	req := shell("cat")
	req.Terminal = &channel.Size{Rows: 24, Columns: 80}
	exit, err := begin(t, newAgent(t), req).Run(t.Context(), channel.Streams{In: strings.NewReader("abc"), Out: io.Discard})
	Check(t, err)
	Equal(t, "the exit", exit, channel.Exit{})
}

func TestTheKernelsUsageIsRead(t *testing.T) {
	a := newAgent(t)
	a.VolumePath = a.WorkDir
	if usage := a.measure(); usage.CPUSeconds <= 0 || usage.MemoryBytes <= 0 || usage.VolumeTotalBytes <= 0 {
		t.Errorf("got %+v, want no figure to be zero", usage)
	}
}

func TestAClientThatIgnoresTheWindowIsCutOff(t *testing.T) {
	conn := dial(t, newAgent(t))
	frames := channel.NewConn(conn)
	Check(t, frames.Send(channel.Open, channel.Encode(shell("exec sleep 600"))))
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(func() { _, _ = io.Copy(io.Discard, conn) })
	_, err := frames.Writer(channel.Input).Write(make([]byte, 3*channel.Window))
	ErrorContains(t, err, "closed pipe")
}

func TestACommandThatCannotRunHasAShellsCode(t *testing.T) {
	a := newAgent(t)
	Check(t, os.WriteFile(a.resolve("plain"), nil, 0o600))
	for program, code := range map[string]int{"absent": 127, "./absent": 127, "./plain": 126} {
		_, err := channel.Begin(t.Context(), dial(t, a), channel.Request{Action: channel.Exec, Args: []string{program}})
		failure, _ := errors.AsType[*channel.Failure](err)
		if failure == nil || failure.Code != code || !strings.Contains(failure.Message, program) {
			t.Errorf("%s: got %#v, want the code %d", program, err, code)
		}
	}
}

func TestAPortsAnswerFollowsTheEndOfTheInput(t *testing.T) {
	a := newAgent(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Check(t, err)
	req := channel.Request{Action: channel.Connect, Port: listener.Addr().(*net.TCPAddr).Port}
	call := begin(t, a, req)
	app, err := listener.Accept()
	Check(t, errors.Join(err, listener.Close()))
	go func() {
		defer app.Close()
		question, _ := io.ReadAll(app)
		_, _ = app.Write(bytes.ToUpper(question))
	}()
	var answer bytes.Buffer
	_, err = call.Run(t.Context(), channel.Streams{In: strings.NewReader("hello"), Out: &answer, EndOut: func() { answer.WriteString(".") }})
	Check(t, err)
	Equal(t, "the answer", answer.String(), "HELLO.")
}

// job is a main process that waits for a client.
type job struct {
	*Agent
	log      bytes.Buffer
	finished sync.WaitGroup
	status   syscall.WaitStatus
}

func startJob(t *testing.T, spec channel.Attachment, script string) *job {
	j := &job{Agent: newAgent(t)}
	var err error
	j.Attachment, err = NewAttachment(&spec, nil, &j.log, io.Discard)
	Check(t, err)
	attr := &syscall.ProcAttr{Dir: j.WorkDir, Env: j.Env, Sys: &syscall.SysProcAttr{}}
	j.Attachment.Apply(attr)
	pid, exited, err := StartAndWait("/bin/sh", []string{"sh", "-c", script}, attr)
	Check(t, err)
	j.Attachment.Started(pid)
	j.finished.Go(func() {
		j.status = <-exited
		j.Attachment.Finish(j.status)
	})
	return j
}

var attach = channel.Request{Action: channel.Attach}

func TestAJobsOutputWaitsForItsOneClientAndIsLoggedUnlessPrivate(t *testing.T) {
	for private, log := range map[bool]string{false: "result\n", true: ""} {
		t.Run(fmt.Sprint("private ", private), func(t *testing.T) {
			j := startJob(t, channel.Attachment{PrivateOutput: private}, "echo result; touch printed")
			Eventually(t, "it has printed", func() bool { return exists(j.Agent, "printed") })
			call := begin(t, j.Agent, attach)
			_, err := channel.Begin(t.Context(), dial(t, j.Agent), attach)
			ErrorContains(t, err, "not waiting for a client")

			var output bytes.Buffer
			_, err = call.Run(t.Context(), channel.Streams{Out: &output})
			Check(t, err)
			j.finished.Wait()
			Equal(t, "the output", output.String(), "result\n")
			Equal(t, "the log", j.log.String(), log)
		})
	}
}

func TestAJobThatLosesItsClientRunsOnUnlessItsInputIsCutShort(t *testing.T) {
	for name, c := range map[string]struct {
		frames []channel.Kind
		log    string
	}{
		"no input":    {nil, "got \n"},
		"whole input": {[]channel.Kind{channel.Input, channel.InputEnd}, "got data\n"},
		"half":        {[]channel.Kind{channel.Input}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			j := startJob(t, channel.Attachment{}, `echo "got $(cat)"`)
			conn := dial(t, j.Agent)
			_, err := channel.Begin(context.Background(), conn, attach)
			Check(t, err)
			for _, kind := range c.frames {
				Check(t, channel.NewConn(conn).Send(kind, []byte("data")))
			}
			conn.Close()
			j.finished.Wait()
			Equal(t, "the log", j.log.String(), c.log)
			Equal(t, "it was hung up", j.status.Signaled(), c.log == "")
		})
	}
}

func TestAKilledJobWaitsForNoClient(t *testing.T) {
	j := startJob(t, channel.Attachment{}, "echo alone")
	j.Attachment.Abandon()
	j.finished.Wait()
	Equal(t, "the log", j.log.String(), "alone\n")
}
