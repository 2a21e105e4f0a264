package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/testimage"
	"rouse/internal/model/machine"
)

// stackFile has a service that listens late and at ports that it never declares, one with a sidecar, and
// one on another network.
const stackFile = `
name: shop
x-rouse: {wake: {idle: 1s, standby: false, isolation: %[2]s}, vm: {cpu_kind: %[3]s}, mounts: {initial_size: 1gb}}
services:
  web:
    image: &image %[1]s
    hostname: front
    ports: ["80:8080"]
    environment: {PORT: 8080, VERSION: "${VERSION:-1}"}
    secrets: [key]
    volumes: ["./site:/site:ro"]
    mem_limit: &memory 256m
  api:
    image: *image
    environment: {PORT: 7000, LISTEN_AFTER: 500ms}
    volumes: ["data:/data"]
    networks: [default, back]
    mem_limit: *memory
    healthcheck: {test: [CMD, probe, tool, exists, /data]}
  side:
    image: *image
    network_mode: service:api
    environment: {PORT: 7001}
    volumes: ["data:/shared"]
    depends_on: {api: {condition: service_healthy}}
    mem_limit: 64m
  hidden:
    image: *image
    environment: {PORT: 7002}
    networks: [back]
    mem_limit: *memory
    healthcheck: {test: [CMD, probe, tool, exists, /opt]}
networks: {back: }
volumes: {data: }
secrets: {key: {file: key}}
`

func TestAStackOfContainers(t *testing.T) {
	withDriver(t, machine.Container, func(flags []string) { liveStack(t, machine.IsolateContainer, flags) })
}

func TestAStackOfVMs(t *testing.T) {
	LongOnly(t)
	withEachVMM(t, func(t *testing.T, _ machine.Driver, flags []string) { liveStack(t, machine.IsolateVM, flags) })
}

// variable returns one of a probe's variables.
func (a *app) variable(name string) string {
	_, rest, _ := strings.Cut("\n"+a.ask("env"), "\n"+name+"=")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// deployStack deploys stackFile on a new node, and returns the service web, and the variable that lets a deploy pull its image.
func deployStack(t *testing.T, isolation machine.Isolation, flags []string) (web *app, login []string) {
	n := newNode(t, flags...)
	program, err := os.ReadFile(probe())
	Check(t, err)
	registry := testimage.NewRegistry(t)
	login = loggedIn(t, registry)
	image := registry.Push("probe:1", testimage.Image(t, v1.Config{Cmd: []string{"probe"}, Env: []string{"PATH=/opt"}},
		testimage.Layer(t, testimage.File("opt/probe", string(program)), testimage.File("data/seed", "from the image"))))
	cpuKind := "shared"
	if isolation == machine.IsolateVM { // as in configureProbe
		cpuKind = "performance"
	}
	web = &app{node: n, name: "shop-web", dir: t.TempDir()}
	WriteFiles(t, web.dir, map[string]string{"compose.yaml": fmt.Sprintf(stackFile, image, isolation, cpuKind), "key": "hush", "site/index.html": "hello"})
	Contains(t, web.mustDeploy(login), "Deployed the stack shop at http://shop-web.localhost")
	return web, login
}

func liveStack(t *testing.T, isolation machine.Isolation, flags []string) {
	web, login := deployStack(t, isolation, flags)
	n := web.node
	services := []*app{web, {node: n, name: "shop-api"}, {node: n, name: "shop-hidden"}}
	awaitAll := func(state machine.State) {
		for _, service := range services {
			service.await(state)
		}
	}

	t.Log("services reach each other by name at any port, and nobody else reaches them")
	Equal(t, "the count of api", web.ask("fetch", "api:7000"), "1")
	Equal(t, "the count of its sidecar", web.ask("fetch", "side:7001"), "1")
	Equal(t, "the secret", web.ask("read", "/run/secrets/key"), "hush")
	Equal(t, "the secret's variable", web.variable("ROUSE_FILE_key"), "")
	Equal(t, "the project's file", web.ask("read", "/site/index.html"), "hello")
	Equal(t, "the host name", web.ask("read", "/etc/hostname"), "front\n")
	Contains(t, n.rouse("exec", "-a", "shop-api", "--container", "side", "--", "probe", "tool", "ask", "/read", "/shared/seed"), "from the image")
	fails := func(from *app, addr string) {
		t.Helper()
		got := from.request(http.MethodGet, "/fetch?a="+addr, nil)
		Equal(t, "whether "+from.name+" reaches "+addr, got.body != "" && strings.Trim(got.body, "0123456789") == "", false)
	}
	fails(web, "shop-hidden.internal:7002")
	Contains(t, services[1].request(http.MethodGet, "/count", nil).body, "unknown_host")
	if isolation == machine.IsolateContainer {
		outsider := n.newProbe("outsider", machine.Container, "")
		outsider.mustDeploy(nil)
		fails(outsider, "shop-api.internal:7000")
	}

	t.Log("it sleeps as one, and one request wakes it all")
	awaitAll(machine.Suspended)
	Equal(t, "the count after the sleep", web.ask("fetch", "api:7000"), "2")
	Eventually(t, "the unreached service has woken too", func() bool { return len(services[2].events("start")) > 1 })

	t.Log("from stopped, a connection waits until the service listens")
	awaitAll(machine.Suspended)
	for _, service := range services {
		service.act(client.Stop)
	}
	Equal(t, "the count after a boot", web.ask("fetch", "api:7000"), "1")

	t.Log("a deploy and a rollback fail no request, and leave the other services running")
	stop := make(chan struct{})
	var visiting sync.WaitGroup
	last := 1
	visiting.Go(func() {
		for !tasks.Over(stop) {
			got := web.request(http.MethodGet, "/fetch?a=api:7000", nil)
			last++
			if got.body != strconv.Itoa(last) {
				t.Errorf("request %d got %q", last, got.body)
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	web.mustDeploy(append(login, "VERSION=2"))
	Equal(t, "the new version", web.variable("VERSION"), "2")
	Contains(t, n.rouse("rollback", "--app", "shop"), "rollback to v1", "is unchanged")
	close(stop)
	visiting.Wait()
	Equal(t, "the old version", web.variable("VERSION"), "1")

	Contains(t, n.rouse("status", "shop"), "(a stack: ", "shop-api", "shop-hidden")
	Contains(t, n.rouse("logs", "shop", "-n", "1000"), "web    stdout probe booted", "hidden stdout probe booted")
	Contains(t, n.rouse("releases", "shop"), "v3       complete, current")
	Contains(t, n.rouse("apps", "destroy", "shop", "--yes"), "shop-web is destroyed", "shop-api is destroyed")
}

func TestTheLoadTestOfAStackKeepsItsDataThroughSleep(t *testing.T) {
	needDatabases(t)
	FindProgram(t, "redis-server")
	loadtest(t, nil, "stack --rounds 3 --hosts 2", "asleep.p50>0ms", "awake.p50>0ms")
}

func TestAStaticSiteDeploysAsItIs(t *testing.T) {
	liveSite(t, nil)
}

func TestAStaticSiteDeploysInAContainer(t *testing.T) {
	withDriver(t, machine.Container, func(flags []string) { liveSite(t, flags) })
}

func TestAStaticSiteDeploysInAVM(t *testing.T) {
	LongOnly(t)
	withEachVMM(t, func(t *testing.T, _ machine.Driver, flags []string) { liveSite(t, flags) })
}

func liveSite(t *testing.T, flags []string) {
	site := &app{node: newNode(t, flags...), name: "my-site", dir: filepath.Join(t.TempDir(), "My Site")}
	Check(t, os.Mkdir(site.dir, 0o755))
	WriteFiles(t, site.dir, map[string]string{"index.html": "home", "a/b.css": "style"})
	Contains(t, site.mustDeploy(nil), "as a static site", "Deployed my-site at")
	Equal(t, "the home page", site.get("/").body, "home")
	Equal(t, "a file", site.get("/a/b.css").body, "style")
	for _, path := range []string{"/proc/self/environ", "/rouse-static", "/%2e%2e/rouse-static"} {
		Contains(t, site.request(http.MethodGet, path, nil).body, "404 page not found")
	}
}

func TestInitReadsAProcfileAndLeavesAComposeFileAlone(t *testing.T) {
	a := &app{node: newNode(t), name: "shop", dir: t.TempDir()}
	WriteFiles(t, a.dir, map[string]string{"compose.yaml": "services: {web: {image: nginx}}"})
	Contains(t, a.rouse("init", a.dir), "Wrote nothing")

	Check(t, os.Symlink(probe(), filepath.Join(a.dir, "probe")))
	WriteFiles(t, a.dir, map[string]string{"Procfile": "# a comment\r\nweb: SEEN=$PORT ./probe\r\nrelease: echo \"it's released\"\r\n"})
	Contains(t, a.rouse("init", a.dir, "--app", "shop"), "the Procfile's web", "for all of")
	Contains(t, a.mustDeploy(nil), "| it's released")
	Contains(t, a.ask("env"), "SEEN="+a.variable("PORT"))
}
