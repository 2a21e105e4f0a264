package apiserver_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"rouse/cmd/internal/node"
	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/channel"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func command(args ...string) channel.Request {
	return channel.Request{Action: channel.Exec, Args: args}
}

// hold runs a command that lasts until end, which returns the channel's error.
func hold(t *testing.T, c *client.Client, id string) (end func() error, ended <-chan error) {
	t.Helper()
	call, err := c.Enter(t.Context(), "shop", id, command("cat"))
	Check(t, err)
	input, keyboard := io.Pipe()
	t.Cleanup(func() { _ = keyboard.Close() })
	result := make(chan error, 1)
	go func() {
		_, err := call.Run(t.Context(), channel.Streams{In: input, Out: io.Discard, Err: io.Discard})
		result <- err
	}()
	return func() error {
		_ = keyboard.Close()
		return <-result
	}, result
}

func tokenFor(t *testing.T, n *nodetest.Node, scope cluster.Scope, app string) api.NewToken {
	t.Helper()
	token, err := n.Client.CreateToken(t.Context(), api.TokenRequest{Name: "ci", Scope: scope, App: app})
	Check(t, err)
	return token
}

func stateOf(t *testing.T, n *nodetest.Node, id string) machine.State {
	t.Helper()
	m, err := n.Client.Machine(t.Context(), "shop", id)
	Check(t, err)
	return m.State
}

func TestAChannelPassesThroughANodeThatIsNotTheHost(t *testing.T) {
	m, _, other := createApart(t, startShop(t, 2))
	Check(t, other.Client.Act(t.Context(), "shop", m.ID, client.Stop))
	deployer := client.New(other.APIURL(), tokenFor(t, other, cluster.ScopeDeploy, "shop").Secret)
	defer deployer.Close()

	call, err := deployer.Enter(t.Context(), "shop", m.ID, command("sh", "-c", "cat; exit 7", "hunter2"))
	Check(t, err)
	input := bytes.Repeat([]byte("\x00\xff\r\n"), channel.Window)
	var output bytes.Buffer
	exit, err := call.Run(t.Context(), channel.Streams{In: bytes.NewReader(input), Out: &output, Err: io.Discard})
	Check(t, err)
	Equal(t, "the code", exit.Code, 7)
	Equal(t, "the output is the input", bytes.Equal(output.Bytes(), input), true)
	events, err := other.Client.Events(t.Context(), "shop", m.ID)
	Check(t, err)
	Equal(t, "the event", fmt.Sprintln(events[0].Type, events[0].Detail, events[0].User, events[1].Type), "exec ran sh ci start\n")

	_, ended := hold(t, deployer, m.ID)
	Check(t, other.Client.Act(t.Context(), "shop", m.ID, client.Stop))
	ErrorContains(t, <-ended, "the machine's run has ended")
	wantStatus(t, "another app's path", deployer.MayEnter(t.Context(), "other", m.ID), http.StatusForbidden)
	wantStatus(t, "the same for an admin", other.Client.MayEnter(t.Context(), "other", m.ID), http.StatusNotFound)
}

func TestOnlyATokenThatMayChangeTheAppGetsIn(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	m := create(t, n, "web")
	Check(t, n.Client.Act(t.Context(), "shop", m.ID, client.Stop))
	_, err := n.Client.CreateApp(t.Context(), "other")
	Check(t, err)
	for _, token := range []api.NewToken{
		tokenFor(t, n, cluster.ScopeRead, "shop"), tokenFor(t, n, cluster.ScopeRead, ""), tokenFor(t, n, cluster.ScopeDeploy, "other"),
	} {
		for _, route := range []string{"GET channel", "HEAD channel", "GET channel/", "GET ps", "HEAD ps", "POST exec"} {
			method, name, _ := strings.Cut(route, " ")
			Contains(t, send(t, n, token.Secret, method+" /v1/apps/shop/machines/"+m.ID+"/"+name, `{"cmd":"true"}`), "HTTP 403")
		}
	}
	Equal(t, "the state", stateOf(t, n, m.ID), machine.Stopped)

	token := tokenFor(t, n, cluster.ScopeDeploy, "shop")
	deployer := client.New(n.APIURL(), token.Secret)
	defer deployer.Close()
	_, ended := hold(t, deployer, m.ID)
	_, err = n.Client.RevokeToken(t.Context(), token.ID)
	Check(t, err)
	ErrorContains(t, <-ended, "broke off")
}

func TestAChannelKeepsItsMachineAwakeAndAScrapeDoesNot(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, 1, func(*machine.Spec) hostdtest.Behavior {
		return hostdtest.Behavior{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "orders 1") })}
	}).Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	req := webMachine("")
	req.Config.Services[0].Autostop = machine.AutostopSuspend
	req.Config.Wake.Idle = machine.Duration(50 * time.Millisecond)
	req.Config.Metrics = &machine.Metrics{}
	held, err := n.Client.CreateMachine(t.Context(), "shop", req)
	Check(t, err)
	end, _ := hold(t, n.Client, held.ID)

	// The second machine has been idle for less time than the first, and so would be the last to sleep.
	scraped, err := n.Client.CreateMachine(t.Context(), "shop", req)
	Check(t, err)
	scrape := func() string { return send(t, n, n.Token, "GET /metrics/apps", "") }
	Eventually(t, "a machine that is scraped all the time sleeps", func() bool {
		Contains(t, scrape(), `orders{app="shop",machine="`+held.ID)
		return stateOf(t, n, scraped.ID) == machine.Suspended
	})
	Equal(t, "a sleeper is scraped", strings.Contains(scrape(), scraped.ID), false)
	Equal(t, "the sleeper, after that scrape", stateOf(t, n, scraped.ID), machine.Suspended)
	Equal(t, "the machine with a channel", stateOf(t, n, held.ID), machine.Started)
	Check(t, end())
	Check(t, n.Client.Wait(t.Context(), "shop", held.ID, machine.Suspended))
}

func TestAChannelStartsNoJobOrStandby(t *testing.T) {
	n := startShop(t, 2).Nodes[0]
	primary := create(t, n, "web")
	for cause, config := range map[string]machine.Config{
		"is a standby":      {Standbys: []string{primary.ID}},
		"run its job again": {Schedule: "daily"},
	} {
		config.Image = "shop:1"
		m, err := n.Client.CreateMachine(t.Context(), "shop", api.MachineRequest{Config: &api.RequestConfig{Config: config}, SkipLaunch: true})
		Check(t, err)
		_, err = n.Client.Enter(t.Context(), "shop", m.ID, command("true"))
		ErrorContains(t, err, cause)
		Equal(t, "the state", stateOf(t, n, m.ID), machine.Created)
	}
}

func TestACommandWaitsForTheBootAndNeverOutlivesItsClient(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	dir := t.TempDir()
	req := webMachine("web")
	req.Config.Services[0].Checks = []machine.Check{{Type: machine.CheckExec, Command: []string{"sh", "-c", "echo hunter2; test -e " + dir + "/ready"}}}
	m, err := n.Client.CreateMachine(t.Context(), "shop", req)
	Check(t, err)

	Eventually(t, "the owner is told what the check printed", func() bool {
		m, err = n.Client.Machine(t.Context(), "shop", m.ID)
		return err == nil && m.Checks[0].WithAdvice() == "sh exited with code 1: hunter2"
	})
	visit, err := net.Dial("tcp", n.HTTPAddr())
	Check(t, err)
	defer visit.Close()
	fmt.Fprint(visit, "GET / HTTP/1.1\r\nHost: shop.localhost\r\nRouse-Budget: 50ms\r\nConnection: close\r\n\r\n")
	refusal, err := io.ReadAll(visit)
	Check(t, err)
	Contains(t, string(refusal), "sh exited with code 1")
	Equal(t, "a visitor is told", bytes.Contains(refusal, []byte("hunter2")), false)

	impatient, giveUp := context.WithCancel(t.Context())
	go func() {
		defer giveUp()
		for events := []machine.Event{{}}; len(events) > 0 && events[0].Type != "exec"; {
			events, _ = n.Client.Events(impatient, "shop", m.ID)
		}
	}()
	_, err = n.Client.Enter(impatient, "shop", m.ID, command("touch", dir+"/abandoned"))
	ErrorContains(t, err, "canceled")

	Check(t, n.Client.Act(t.Context(), "shop", m.ID, client.Restart))
	WriteFiles(t, dir, map[string]string{"ready": ""})
	Equal(t, "who answers a visitor", n.Visit(t, "shop", "/"), m.ID)
	_, err = os.Stat(dir + "/abandoned")
	ErrorContains(t, err, "no such file")
}

func TestOneAppGetsHalfOfANodesChannels(t *testing.T) {
	t.Parallel()
	n := nodetest.StartWith(t, nodetest.Setup{Nodes: 1, Configure: func(c *node.Config) { c.APIMaxConnections = 8 }}).Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	m := create(t, n, "web")
	deployer := client.New(n.APIURL(), tokenFor(t, n, cluster.ScopeDeploy, "shop").Secret)
	defer deployer.Close()
	var end func() error
	for range 4 {
		end, _ = hold(t, deployer, m.ID)
	}
	wantStatus(t, "a fifth", deployer.MayEnter(t.Context(), "shop", m.ID), http.StatusTooManyRequests)
	Check(t, n.Client.MayEnter(t.Context(), "shop", m.ID))
	Check(t, end())
	Eventually(t, "a place is free again", func() bool { return deployer.MayEnter(t.Context(), "shop", m.ID) == nil })
}

func TestAnUpgradeEndsChannelsWithAnError(t *testing.T) {
	m, host, other := createApart(t, startShop(t, 2))
	_, direct := hold(t, host.Client, m.ID)
	_, relayed := hold(t, other.Client, m.ID)
	host.Upgrade()
	ErrorContains(t, <-direct)
	ErrorContains(t, <-relayed)
	end, _ := hold(t, other.Client, m.ID)
	Check(t, end())
}

func TestExecAnswersAsFlysAPIDoes(t *testing.T) {
	c := startShop(t, 2)
	m, _, other := createApart(t, c)
	for body, want := range map[string]string{
		`{"cmd": "sh -c 'cat; echo aside >&2; exit 3'", "stdin": "in"}`: `200 {"exit_code":3,"exit_signal":0,"stdout":"in","stderr":"aside\n"}`,
		`{"command": ["printf", "\\377"]}`:                              `"stdout_base64":"/w=="`,
		`{"command": ["absent"]}`:                                       `200 {"exit_code":127`,
		`{"command": ["sleep", "600"], "timeout": 1}`:                   `408 {"error":"the command did not end within 1s`,
		`{"command": ["yes"]}`:                                          `400 {"error":"the command printed over 4 MiB`,
		`{"cmd": "echo 'open"}`:                                         `400 {"error":"cmd cannot be split`,
		`{}`:                                                            `400 {"error":"the request has no command`,
	} {
		Contains(t, send(t, other, c.Nodes[0].Token, "POST /v1/apps/shop/machines/"+m.ID+"/exec", body), want)
	}
}
