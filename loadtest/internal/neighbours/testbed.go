package neighbours

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/abuse"
	"rouse/loadtest/internal/harness"
)

const (
	// nodeLabel is the label by which an app is kept on one node.
	nodeLabel = "node"
	// sleepyIdle is short enough for an app to be stopped again before its next request.
	sleepyIdle = 100 * time.Millisecond
)

// testbed is the nodes and apps of one course.
type testbed struct {
	*harness.Harness
	course course
	// abused and spared are alike, and have both roles. Only a crowded course has secondEdge.
	abused, spared, secondEdge *localnode.Node
	// quiet runs on abused, and control on spared.
	quiet, control harness.App
	target         abuse.Target
}

func newTestbed(ctx context.Context, h *harness.Harness, c course) (t *testbed, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	t = &testbed{Harness: h, course: c}
	if err := t.startNodes(ctx); err != nil {
		return nil, err
	}
	t.quiet, err = t.Deploy(ctx, t.configOn(t.abused))
	if err != nil {
		return nil, err
	}
	t.control, err = t.Deploy(ctx, t.configOn(t.spared))
	if err != nil {
		return nil, err
	}
	if err := t.equipAbuser(ctx); err != nil {
		return nil, err
	}
	return t, t.awaitGossip(ctx)
}

func (t *testbed) startNodes(ctx context.Context) (err error) {
	t.abused, err = t.addHost("abused")
	if err != nil {
		return err
	}
	t.spared, err = t.addHost("spared")
	if err != nil {
		return err
	}
	if t.course.crowded {
		t.secondEdge, err = t.AddNode("edge", "local", "--roles", "edge")
		if err != nil {
			return err
		}
	}
	return t.StartNodes(ctx)
}

func (t *testbed) addHost(name string) (*localnode.Node, error) {
	flags := []string{"--label", nodeLabel + "=" + name}
	if t.course.crowded {
		flags = append(flags, "--max-connections", strconv.Itoa(smallLimit))
	}
	if t.course.wakes {
		flags = append(flags, "--memory-mb", strconv.Itoa(t.course.apps*machine.Guest{}.Memory()))
	}
	return t.AddNode(name, "local", flags...)
}

func (t *testbed) configOn(n *localnode.Node) machine.Config {
	config := t.AppConfig()
	config.Wake.HostLabels = map[string]string{nodeLabel: n.Name}
	if t.course.wakes {
		config.Services[0].Autostop = machine.AutostopStop
		config.Wake.Idle = machine.Duration(sleepyIdle)
	}
	return config
}

// equipAbuser deploys the abuser's apps, and makes a deploy token for the last of them.
func (t *testbed) equipAbuser(ctx context.Context) error {
	t.target = abuse.Target{HTTP: t.abused.HTTP, API: strings.TrimPrefix(t.abused.API, "http://")}
	if t.course.apps == 0 {
		return nil
	}
	if t.course.wakes { // which leaves room for all of the abuser's apps
		if err := t.Act(ctx, t.quiet, client.Stop); err != nil {
			return err
		}
	}
	for range t.course.apps {
		app, err := t.Deploy(ctx, t.configOn(t.abused))
		if err == nil && t.course.neverReady {
			err = t.StopWithSlowBoot(ctx, app, time.Hour)
		}
		if err != nil {
			return err
		}
		t.target.Hosts = append(t.target.Hosts, app.Host)
		t.target.App = app.Name
	}
	token, err := t.Client.CreateToken(ctx, api.TokenRequest{Scope: cluster.ScopeDeploy, App: t.target.App})
	t.target.Token = token.Secret
	return err
}

// awaitGossip waits until every node knows of both apps' machines. It asks the API, since a request
// through the second edge would open the link that has to find its place during the abuse.
func (t *testbed) awaitGossip(ctx context.Context) error {
	query := fmt.Sprintf("SELECT id FROM machines WHERE id IN ('%s', '%s')", t.quiet.Machine.ID, t.control.Machine.ID)
	for _, n := range t.Cluster.Nodes {
		err := harness.Retry(ctx, func() error {
			found, err := n.Client.Query(ctx, query)
			if err == nil && len(found.Rows) < 2 {
				return errors.New("its view lacks a machine")
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("node %s: %w", n.Name, err)
		}
	}
	return nil
}
