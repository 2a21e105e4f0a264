//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
)

// firstRelease is the commit of release 1.0.0.
const firstRelease = "6549087d915e13aced4c192232a7534a1716cd1c"

// buildEnvironment is from before TestMain moved the user's caches, so a build finds Go's.
var buildEnvironment = os.Environ()

// buildRelease builds rouse from a commit in the checkout's history.
//
//nolint:unparam // there has been only one release
func buildRelease(t *testing.T, commit string) string {
	source, err := exec.CommandContext(t.Context(), FindProgram(t, "git"), "-C", "..", "archive", commit).Output()
	if err != nil {
		Skip(t, "the checkout lacks commit "+commit)
	}
	dir := t.TempDir()
	unpack := exec.CommandContext(t.Context(), "tar", "-C", dir, "-x")
	unpack.Stdin = bytes.NewReader(source)
	run(t, 0, unpack)
	build := exec.CommandContext(t.Context(), "make", "-C", dir, "build")
	build.Env = buildEnvironment
	run(t, 0, build)
	return filepath.Join(dir, "bin", "rouse")
}

func TestNodesOfTheFirstReleaseWorkBesideNewOnesInEitherRole(t *testing.T) {
	LongOnly(t)
	c := newCluster(t)
	old := []string{buildRelease(t, firstRelease)}
	c.add("old-host ams --roles host").Command = old
	c.add("old-edge ams --roles edge").Command = old
	c.add("new-host ams --roles host")
	c.add("new-edge ams --roles edge")
	Check(t, c.Start(t.Context()))
	wantStatusAcrossReleases(t, c.nodes["new-edge"], c.nodes["old-host"])
	body, sum := randomBody(3 << 20)
	ways := map[string]*app{}
	for edge, host := range map[string]string{"old-edge": "new-host", "new-edge": "old-host"} {
		a := c.nodes[edge].deploy("on-"+host, settings{wake: on(host)})
		ways[edge] = a
		for _, web := range []*http.Client{a.web, a.http2Client()} {
			a.web = web
			a.act(client.Stop)
			woke := a.ok(a.request(http.MethodPost, "/sum", bytes.NewReader(body)))
			Equal(t, "the upload that woke it through "+edge, fmt.Sprint(woke.body, " ", woke.wokeFrom()), sum+" stopped")
			Equal(t, "the echo is whole", a.request(http.MethodPut, "/echo", bytes.NewReader(body)).body == string(body), true)
			Contains(t, a.ok(a.request(http.MethodPost, "/fields", bytes.NewReader(body), "Replay", "state=s")).body, "Fly-Replay-Src: ", "3145728 bytes")
			a.act(client.Stop)
			lower := a.raise("hold")
			a.refused(a.request(http.MethodGet, "/", nil, "Rouse-Budget", "1s"), "app_not_ready", "nothing listens")
			lower()
		}
		socket, _ := a.openSocket(wrapNode(t, a.Node).web, "/ws")
		a.wantEcho(socket)
		Check(t, socket.CloseNow())
	}

	// A cron schedule goes only to a host that can run it.
	cron := []string{"machine", "run", "--schedule", "0 3 * * *", "--app"}
	Contains(t, c.nodes["new-edge"].rouse(append(cron, "on-new-host", "--", "true")...), "on new-host")
	refusal, err := c.nodes["new-edge"].Rouse(t.Context(), append(cron, "on-old-host", "--", "true")...).CombinedOutput()
	ErrorContains(t, err, "exit status")
	Contains(t, string(refusal), "old-host has a release of Rouse that runs no cron schedule")

	// Getting in takes today's release at both ends. A one-off machine still runs, with a warning.
	viaNew := c.nodes["new-edge"]
	enter := func(n *node, app string) string {
		cmd := n.Rouse(t.Context(), "exec", "--app", app, "true")
		cmd.Path = binary(t)
		return run(t, 125, cmd)
	}
	Contains(t, enter(c.nodes["old-edge"], "on-new-host"), "runs a release that cannot get into machines")
	Contains(t, enter(viaNew, "on-old-host"), "old-host", "may run another release")
	Contains(t, viaNew.rouse("machine", "run", "--rm", "--app", "on-old-host", "--", "echo", "by its log"), "gets no input", "by its log\n")

	// A host is upgraded under traffic, and goes back, with the same machine running.
	a := ways["new-edge"]
	host := c.nodes["old-host"]
	pid := a.get("/pid").body
	stop := a.steadily(func(answer) {})
	for _, command := range [][]string{{binary(t)}, old} {
		Check(t, host.Stop())
		host.Command = command
		Check(t, c.Start(t.Context()))
		Equal(t, "the machine's process", a.get("/pid").body, pid)
		if command[0] == binary(t) {
			Contains(t, enter(viaNew, "on-old-host"), "started by an earlier release of Rouse: restart it")
		}
	}
	stop()
}

// http2Client reaches the node in HTTP/2 without TLS, whatever host a URL names.
func (n *node) http2Client() *http.Client {
	transport := &http.Transport{DialContext: dialTo(n.HTTP), Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	n.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Timeout: 2 * Patience, Transport: transport}
}

func TestAClusterOfTheFirstReleaseIsUpgradedNodeByNodeWithNothingLost(t *testing.T) {
	LongOnly(t)
	program := linkTo(t, buildRelease(t, firstRelease))
	c := newCluster(t)
	c.Command = []string{string(program)}
	for _, line := range []string{"edge-1 ams --roles edge", "edge-2 ams --roles edge", "one ams --roles host", "two ams --roles host"} {
		c.add(line)
	}
	Check(t, c.Start(t.Context()))
	first := c.nodes["edge-1"]
	a := first.deploy("web", settings{standby: true})
	first.rouse("secrets", "set", "--app", "web", "KEY=kept")
	sleeper := first.deploy("sleeper", settings{service: suspends, wake: "idle = '100ms'"})
	private := first.deploy("private", settings{wake: "public = false"})
	first.rouse("tokens", "create", "deploy", "--app", "web", "--name", "kept")
	sleeper.get("/count")
	pid := a.get("/pid").body
	stored := func(n *node) string {
		releases, err := n.Client.Releases(t.Context(), "web")
		Check(t, err)
		return fmt.Sprint(len(releases), releases[0].ID, releases[0].Status, n.sql("SELECT id FROM machines ORDER BY id"), strings.Count(n.rouse("tokens", "list"), "kept"))
	}
	before := stored(first)

	// The first release has to be restarted. Its successors take over live.
	program.replace(t, binary(t))
	for _, turn := range [][2]string{{"one", "edge-1"}, {"edge-1", "edge-2"}, {"two", "edge-1"}, {"edge-2", "edge-1"}} {
		n := c.nodes[turn[0]]
		stop := a.via(c.nodes[turn[1]]).steadily(func(answer) {})
		Check(t, n.Stop())
		Check(t, c.Start(t.Context()))
		Check(t, n.Upgrade())
		stop()
		Equal(t, "what "+turn[0]+" knows", stored(n), before)
	}
	Equal(t, "the machine's process", a.get("/pid").body, pid)
	Contains(t, a.get("/env").body, "KEY=kept")
	Equal(t, "the sleeper's memory", sleeper.get("/count").body, "2")
	Equal(t, "a visitor of the private app", private.request(http.MethodGet, "/", nil).status, http.StatusNotFound)
	first.rouse("deploy", a.dir)
	first.rouse("rollback", "--app", "web")
}

// wantStatusAcrossReleases checks that a new edge, and today's command at an old host, know what fails on that host.
func wantStatusAcrossReleases(t *testing.T, edge, old *node) {
	a := edge.deploy("deaf", settings{wake: on(old.Name) + "budget = '100ms'"})
	defer edge.rouse("apps", "destroy", "deaf", "--yes")
	a.act(client.Stop)
	a.raise("hold")
	a.request(http.MethodGet, "/", nil)

	token := strings.TrimPrefix(strings.TrimSpace(edge.rouse("dashboard")), edge.API+"/dashboard/#token=")
	for path, want := range map[string]string{
		"/v1/status":          "on old-host: nothing listens",
		"/v1/status?app=deaf": "on old-host: nothing listens",
		"/v1/activity":        `"pending":true`,
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, edge.API+path, nil)
		Check(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		Eventually(t, path+" has "+want, func() bool { return strings.Contains(read(http.DefaultClient.Do(req)).body, want) })
	}
	status := command(t, []string{"ROUSE_API=" + old.API, "ROUSE_TOKEN=" + token}, "status")
	Contains(t, run(t, 0, status), "PROBLEM", "on old-host: nothing listens", "(0 of 1 awake, 1 failing)")
}
