//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestRequestsGoWhereTheyOrTheirAppSay(t *testing.T) {
	c := newCluster(t, "ams ams", "iad iad", "syd syd")
	ams := c.nodes["ams"]
	a := ams.deploy("web", settings{top: inAms, service: suspends, wake: "regions = ['ams', 'iad']\n"})
	home := a.machine().ID
	ask := func(a *app, fields ...string) answer {
		return a.request(http.MethodPost, "/fields", strings.NewReader(strings.Repeat("body ", 10_000)), fields...)
	}

	placed := a.ok(ask(a, "Replay", "region=iad;state=write"))
	abroad := placed.machine()
	Equal(t, "the replay", placed.wokeFrom()+" "+a.machineOn("iad").ID, "placed "+abroad)
	Contains(t, placed.body, "Fly-Replay-Src: instance="+home+";region=ams;t=", ";state=write", "Fly-Region: ams", "50000 bytes")

	far := a.via(c.nodes["syd"])
	for _, c := range []struct {
		fields     []string
		want, told string
	}{
		{[]string{"Fly-Prefer-Region", "syd,iad"}, abroad, ""},
		{[]string{"Fly-Force-Region", "eu"}, home, ""},
		{[]string{"Fly-Force-Instance-Id", abroad}, abroad, ""},
		{[]string{"Fly-Prefer-Instance-Id", "gone", "Fly-Prefer-Region", "ams"}, home, "Fly-Preferred-Instance-Unavailable: gone"},
		{[]string{"Fly-Force-Region", "iad", "Replay", "elsewhere=true"}, home, "instance=" + abroad + ";region=iad"},
		{[]string{"Fly-Force-Region", "ams", "Replay", "instance=" + abroad}, abroad, ""},
		{[]string{"Fly-Force-Region", "iad", "Replay", "region=syd;fallback=force_self"}, abroad, "reason=no_candidate"},
	} {
		for _, edge := range []*app{a, far} {
			got := edge.ok(ask(edge, c.fields...))
			Equal(t, fmt.Sprint("the machine for ", c.fields, " at ", edge.Name), got.machine(), c.want)
			Contains(t, got.body, c.told, "50000 bytes")
		}
	}
	a.refused(ask(a, "Fly-Force-Region", "syd"), "no_candidate")
	a.actOn(a.machineOn("iad"), "suspend")
	Equal(t, "a forced machine woke from", a.ok(ask(a, "Fly-Force-Instance-Id", abroad)).wokeFrom(), "suspended")

	// An app that is not public takes replays and private requests from those that it names.
	db := ams.deploy("db", settings{top: "primary_region = 'syd'\n", service: stops, wake: "public = false\nallow_from = ['web']\n"})
	stranger := ams.deploy("stranger", settings{top: inAms})
	Equal(t, "a visitor's status", db.request(http.MethodGet, "/", nil).status, http.StatusNotFound)
	Equal(t, "the replay's machine", a.ok(ask(a, "Replay", "app=db")).machine(), db.machine().ID)
	stranger.refused(ask(stranger, "Replay", "app=db"), "no_candidate", "allow_from")
	Contains(t, stranger.get("/private?url="+url.QueryEscape("http://db.internal/")).body, "403", "add it to allow_from")
	db.act("stop")
	db.await(machine.Stopped)
	Contains(t, a.get("/private?url="+url.QueryEscape("http://db.flycast:8080/fields")).body, "200", "Rouse-Caller: web")

	lower := db.raise("hold")
	db.act("stop")
	Contains(t, a.ok(ask(a, "Replay", "app=db;timeout=200ms;fallback=prefer_self")).body, "Fly-Replay-Failed: app=db;replay_source="+home+";reason=timeout")
	lower()

	got := ask(a, "Replay-Always", "app=stranger")
	Equal(t, "two apps that replay to each other", fmt.Sprint(got.status, " ", got.header.Get("Rouse-Error")), "502 replay_loop")
}

func TestASleepingRedisAnswersItsOwnClient(t *testing.T) {
	server := FindProgram(t, "redis-server")
	client := FindProgram(t, "redis-cli")
	var ports [2]string
	for i := range ports {
		var err error
		ports[i], err = localnode.FreePort()
		Check(t, err)
	}
	c := newCluster(t, "edge ams --roles edge --https 127.0.0.1:0 --tcp-ports "+ports[0]+","+ports[1], "host ams --roles host")
	edge := c.nodes["edge"]
	a := &app{node: edge, name: "cache", dir: t.TempDir()}
	WriteFiles(t, a.dir, map[string]string{"start": "#!/bin/sh\nexec " + server + " --port $PORT --bind 127.0.0.1 --save ''\n", "fly.toml": fmt.Sprintf(`
		app = "cache"
		processes.app = "./start"
		wake = { idle = "200ms", standby = false }
		[[services]]
		auto_stop_machines = "suspend"
		ports = [{ port = %s }, { port = %s, handlers = ["tls"] }, { port = 6379 }]`, ports[0], ports[1])})
	Contains(t, edge.rouse("deploy", a.dir), "at cache.localhost:"+ports[0], "port 6379 stays closed on edge")
	edge.fails("app cache has port "+ports[0], "deploy", a.dir, "--app", "rival")
	own := edge.importCertificate("cache.localhost", "--app", "cache")

	ask := func(args ...string) string {
		a.await(machine.Suspended)
		output, _ := exec.CommandContext(t.Context(), client, append([]string{"-h", "127.0.0.1"}, args...)...).CombinedOutput()
		return strings.TrimSpace(string(output))
	}
	Equal(t, "SET", ask("-p", ports[0], "set", "k", "kept"), "OK")
	Equal(t, "GET", ask("-p", ports[1], "--tls", "--cacert", own.CertFile, "--sni", "cache.localhost", "get", "k"), "kept")
	Equal(t, "GET with no server name", ask("-p", ports[1], "--tls", "--cacert", own.CertFile, "get", "k"), "kept")
	// A connection that is silent for longer than the idle time keeps it awake.
	Equal(t, "BLPOP", ask("-p", ports[0], "blpop", "nothing", "0.6"), "")
}
