package loadtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/netns"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

const cleanUpTimeout = 10 * time.Minute

// trial is one run of a scenario. It removes whatever it made.
type trial struct {
	Options
	report *report.Report
	// self is this program, and dir holds the files of the run.
	self, dir string
	// cluster is nil with Targets, so that no fault can reach those.
	cluster *localnode.Cluster
	edges   []loadgen.Edge
	// prefix keeps its apps' names apart from those of any other.
	prefix string
	// image is the example app's, once the cluster has it.
	image   string
	command []string

	mu   sync.Mutex
	made []string // apps
}

func (t *trial) remote() bool { return len(t.Targets) > 0 }

func (t *trial) sayf(format string, args ...any) { fmt.Fprintf(t.Progress, format+"\n", args...) }

func (t *trial) summarize(format string, args ...any) {
	t.report.Summary = fmt.Sprintf(format, args...)
}

func (t *trial) open(confined bool) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("a load test deploys this very program as its app, so it runs only on Linux")
	} else if t.self, err = os.Executable(); err != nil {
		return err
	}
	t.prefix = "loadtest-" + strings.ToLower(rand.Text()[:6])
	t.edges, _ = edgesOf(t.Targets)
	if t.remote() { // they have been checked
		t.sayf("its apps are named %s-*", t.prefix)
	}
	if t.dir, err = os.MkdirTemp("", "rouse-loadtest-*"); err != nil || !confined {
		return err
	}
	return netns.BringUpLoopback()
}

func edgesOf(targets []string) (edges []loadgen.Edge, err error) {
	for _, target := range targets {
		u, err := url.Parse(target)
		if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Trim(u.Path, "/") != "" || u.User != nil {
			return nil, fmt.Errorf("--target is %q: give the address at which an edge takes visitors, like http://203.0.113.1 or https://edge.example.com", target)
		}
		edge := loadgen.Edge{}
		port := "80"
		if u.Scheme == "https" {
			edge.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
			port = "443"
		}
		edge.Addr = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
		edges = append(edges, edge)
	}
	return edges, nil
}

// roomy keeps the machines' nominal sizes from limiting a scenario.
var roomy = []string{"--cpus", "100000", "--memory-mb", "100000000"}

// addNode adds one to the trial's own cluster, whose first node is the one that it talks to.
func (t *trial) addNode(name, region string, flags ...string) (*localnode.Node, error) {
	if t.cluster == nil {
		t.cluster = &localnode.Cluster{Command: []string{t.self}, Dir: t.dir}
	}
	return t.cluster.Add(name, region, slices.Concat(roomy, []string{"--driver", cmp.Or(t.Driver, string(machine.Process))}, flags, t.NodeFlags)...)
}

// start starts the nodes that are not running.
func (t *trial) start(ctx context.Context) error {
	err := t.cluster.Start(ctx)
	t.Client, t.edges = t.node().Client, []loadgen.Edge{{Addr: t.node().HTTP}}
	return err
}

func (t *trial) node() *localnode.Node { return t.cluster.Nodes[0] }

// startUsual starts one node with both roles or, for more hosts than one, an edge in front
// of them. With a target it does nothing.
func (t *trial) startUsual(ctx context.Context, hosts int, flags ...string) (err error) {
	switch {
	case t.remote():
		return nil
	case hosts <= 1:
		_, err = t.addNode("node", "local", flags...)
	default:
		_, err = t.addNode("edge", "local", append(flags, "--roles", "edge")...)
		for i := 1; i <= hosts && err == nil; i++ {
			_, err = t.addNode(fmt.Sprint("host-", i), "local", append(flags, "--roles", "host")...)
		}
	}
	if err != nil {
		return err
	}
	return t.start(ctx)
}

func (t *trial) close() (err error) {
	if t.cluster != nil {
		err = t.cluster.Close()
	} else if len(t.made) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		defer cancel()
		t.sayf("destroying the apps named %s-*", t.prefix)
		err = errors.Join(tasks.Each(t.made, func(app string) error {
			if err := t.Client.DeleteApp(ctx, app); err != nil && !client.HasStatus(err, http.StatusNotFound) {
				return fmt.Errorf("app %s is left, for `rouse apps destroy`: %w", app, err)
			}
			return nil
		})...)
	}
	return errors.Join(err, os.RemoveAll(t.dir))
}

// await calls try until it succeeds, for up to a minute.
func await(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(time.Minute); ; {
		if err := try(); err == nil || time.Now().After(deadline) || !tasks.Pause(ctx, 10*time.Millisecond) {
			return err
		}
	}
}
