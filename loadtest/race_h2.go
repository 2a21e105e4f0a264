package loadtest

import (
	"context"
	"errors"
	"fmt"

	"rouse/internal/lab/example"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/loadgen"
)

// usualStreams is how many each connection has in the courses that do not vary that.
const usualStreams = 4

// compareUnder gives all contenders the same load, and reports their costs under the course's name.
func (k *track) compareUnder(ctx context.Context, field []*contender, loop loadgen.ClosedLoop, remark string) error {
	k.qualify(field)
	for _, c := range field {
		c.loop = loop
	}
	return k.compareCosts(ctx, field, remark)
}

func (k *track) compareStreams(ctx context.Context, field []*contender, streams int) error {
	return k.compareUnder(ctx, field, loadgen.SaturateStreams(streams), fmt.Sprintf(" on %d-stream HTTP/2 connections", streams))
}

func (k *track) runOneStream(ctx context.Context) error    { return k.runStreams(ctx, 1) }
func (k *track) runEightStreams(ctx context.Context) error { return k.runStreams(ctx, 8) }

func (k *track) runStreams(ctx context.Context, streams int) error {
	field, err := k.lineUpSecure(ctx, competitors.Setup{})
	if err != nil {
		return err
	}
	return k.compareStreams(ctx, field, streams)
}

func (k *track) runH2Hops(ctx context.Context) error {
	rouse, err := k.startSecureRouse(ctx, "rouse", "rouse's edge and host", edgeFlags, hostFlags)
	if err != nil {
		return err
	}
	return k.compareWithChains(ctx, rouse)
}

// runH2Mesh has two clusters, each with an app of its own, since a cluster is in the mesh or not.
func (k *track) runH2Mesh(ctx context.Context) (err error) {
	other := &track{trial: &trial{Options: k.Options, report: k.report}, proxyCores: k.proxyCores, otherCores: k.otherCores}
	if err := other.open(false); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, other.close()) }()
	inMesh, err := other.startSecureRouse(ctx, "rouse", "rouse's edge and host in the mesh", meshed(edgeFlags), meshed(hostFlags))
	if err != nil {
		return err
	}
	direct, err := k.startSecureRouse(ctx, "direct", "rouse's edge and host without the mesh", edgeFlags, hostFlags)
	if err != nil {
		return err
	}
	return k.compareWithChains(ctx, inMesh, direct)
}

// compareWithChains adds two chained nginx and two chained HAProxy to field. Only HAProxy can
// share a connection to its upstream among requests, so only it gets HTTP/2 between the two.
func (k *track) compareWithChains(ctx context.Context, field ...*contender) error {
	for _, kind := range fastPeers {
		multiplexed := kind == competitors.HAProxy
		outer := competitors.Setup{Certificate: k.certificate, H2CUpstream: multiplexed}
		inner := competitors.Setup{H2C: multiplexed, Upstream: k.appAddr}
		chain, err := k.startChain(ctx, kind, outer, inner)
		if err != nil {
			return err
		}
		if chain != nil {
			field = append(field, chain)
		}
	}
	return k.compareStreams(ctx, field, usualStreams)
}

func (k *track) runGRPC(ctx context.Context) error {
	rouse, err := k.startRouseForGRPC(ctx)
	if err != nil {
		return err
	}
	field, err := k.addPeers(ctx, []*contender{rouse}, fastPeers, competitors.Setup{Certificate: k.certificate, H2CUpstream: true})
	if err != nil {
		return err
	}
	return k.compareUnder(ctx, field, loadgen.SaturateCalls(usualStreams), ", unary gRPC")
}

// startRouseForGRPC starts one node that ends TLS, and the app as a gRPC server.
func (k *track) startRouseForGRPC(ctx context.Context) (*contender, error) {
	pids, err := k.startNodes(ctx, withHTTPS())
	if err != nil {
		return nil, err
	}
	config := k.config()
	config.Env[example.GRPC] = "1"
	for i := range config.Services[0].Ports {
		config.Services[0].Ports[i].HTTPOptions.H2Backend = true
	}
	k.app, err = k.release(ctx, k.newName(), config, "")
	if err != nil {
		return nil, err
	}
	if err := k.certify(ctx); err != nil {
		return nil, err
	}
	c := &contender{key: "rouse", name: "rouse", edge: k.secureEdge(k.node().HTTPS), pids: pids, app: k.app.App}
	var about string
	err = await(ctx, func() (err error) {
		about, err = loadgen.Call(ctx, c.edge, c.app, example.AboutMethod)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, k.adoptApp(about)
}
