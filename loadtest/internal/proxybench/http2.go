package proxybench

import (
	"context"
	"errors"
	"fmt"

	"rouse/internal/lab/example"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// defaultStreams is the number of streams on each connection, in the cases that do not vary it.
const defaultStreams = 4

func (t *testbed) compareStreams(ctx context.Context, proxies []*proxy, streams int) error {
	labelSuffix := fmt.Sprintf(" on %d-stream HTTP/2 connections", streams)
	return t.compareThroughputUnder(ctx, loadgen.SaturateStreams(streams), proxies, labelSuffix)
}

func (t *testbed) runOneStream(ctx context.Context) error    { return t.runStreams(ctx, 1) }
func (t *testbed) runEightStreams(ctx context.Context) error { return t.runStreams(ctx, 8) }

// runStreams measures small requests in HTTP/2 over TLS, through one node.
func (t *testbed) runStreams(ctx context.Context, streams int) error {
	proxies, err := t.startTLSProxies(ctx, competitors.Setup{})
	if err != nil {
		return err
	}
	return t.compareStreams(ctx, proxies, streams)
}

// runH2Hops measures the same requests through an edge and a host.
func (t *testbed) runH2Hops(ctx context.Context) error {
	rouse, err := t.startRouseWithTLS(ctx, "rouse", "rouse's edge and host", edgeFlags, hostFlags)
	if err != nil {
		return err
	}
	return t.compareWithChains(ctx, rouse)
}

// runH2Mesh is runH2Hops with and without WireGuard. All nodes of a cluster use the mesh or none
// does, so the case has two clusters, each with an app of its own.
func (t *testbed) runH2Mesh(ctx context.Context) (err error) {
	other, err := openTestbed(t.Harness, t.Options, t.cores, t.caseName)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, other.close()) }()
	inMesh, err := other.startRouseWithTLS(ctx, "rouse", "rouse's edge and host in the mesh", withMesh(edgeFlags), withMesh(hostFlags))
	if err != nil {
		return err
	}
	direct, err := t.startRouseWithTLS(ctx, "direct", "rouse's edge and host without the mesh", edgeFlags, hostFlags)
	if err != nil {
		return err
	}
	return t.compareWithChains(ctx, inMesh, direct)
}

// compareWithChains adds two chained nginx and two chained HAProxy to proxies. Only HAProxy can
// share a connection to its upstream among requests, so only its chain has HTTP/2 in the middle.
func (t *testbed) compareWithChains(ctx context.Context, proxies ...*proxy) error {
	for _, kind := range competitors.Fastest {
		if !t.checkInstalled(kind) {
			continue
		}
		multiplexed := kind == competitors.HAProxy
		outer := competitors.Setup{Certificate: t.certificate, H2CUpstream: multiplexed}
		inner := competitors.Setup{H2C: multiplexed, Upstream: t.appAddr}
		chain, err := t.startChain(ctx, kind, outer, inner)
		if err != nil {
			return err
		}
		proxies = append(proxies, chain)
	}
	return t.compareStreams(ctx, proxies, defaultStreams)
}

// runGRPC measures unary gRPC calls over TLS, through one node.
func (t *testbed) runGRPC(ctx context.Context) error {
	rouse, err := t.startRouseForGRPC(ctx)
	if err != nil {
		return err
	}
	proxies, err := t.startBeside(ctx, rouse, competitors.Fastest, competitors.Setup{Certificate: t.certificate, H2CUpstream: true})
	if err != nil {
		return err
	}
	return t.compareThroughputUnder(ctx, loadgen.SaturateCalls(defaultStreams), proxies, ", unary gRPC")
}

// startRouseForGRPC starts one node that ends TLS, and the app as a gRPC server.
func (t *testbed) startRouseForGRPC(ctx context.Context) (*proxy, error) {
	pids, err := t.startPinnedNodes(ctx, withHTTPS())
	if err != nil {
		return nil, err
	}
	config := t.AppConfig()
	config.Env[example.GRPC] = "1"
	for i := range config.Services[0].Ports {
		config.Services[0].Ports[i].HTTPOptions.H2Backend = true
	}
	t.app, err = t.Release(ctx, t.NewAppName(), config, "")
	if err != nil {
		return nil, err
	}
	if err := t.addCertificate(ctx); err != nil {
		return nil, err
	}
	p := &proxy{key: "rouse", name: "rouse", edge: t.tlsEdge(t.FirstNode().HTTPS), pids: pids, app: t.app.App}
	var about string
	err = harness.Retry(ctx, func() (err error) {
		about, err = loadgen.Call(ctx, p.edge, p.app, example.AboutMethod)
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, t.locateApp(about)
}
