package harness

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"rouse/internal/lab/example"
	"rouse/internal/lab/ledger"
	"rouse/internal/lab/localnode"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// Ledger is a deployed copy of the ledger app. Its machine and its volume's id change at a failover.
type Ledger struct {
	ledger.Client
	Name    string
	Engine  ledger.Engine
	harness *Harness
}

// AddPostgres puts this server's PostgreSQL into the image, and returns the engines that ledgers can then
// have. It precedes the first deploy.
func (h *Harness) AddPostgres() ([]ledger.Engine, error) {
	if _, err := ledger.FindPostgres(); err != nil {
		h.Report.Warnf("PostgreSQL is left out: %v", err)
		return []ledger.Engine{ledger.SQLite}, nil
	}
	return []ledger.Engine{ledger.SQLite, ledger.Postgres}, ledger.AddPostgres(filepath.Join(h.Dir, "rootfs"))
}

// DeployLedger deploys a new ledger on a volume with the size, copies and snapshots of mount.
func (h *Harness) DeployLedger(ctx context.Context, engine ledger.Engine, mount machine.Mount) (Ledger, error) {
	mount.Name = "data"
	mount.Path = ledger.DataDir
	config := h.AppConfig()
	config.Init.Cmd = []string{example.ImageCommand[0], ledger.Command}
	config.Env[ledger.EngineVariable] = string(engine)
	config.Wake.Standby = nil
	config.Guest.MemoryMB = 512
	config.Mounts = []machine.Mount{mount}
	app, err := h.Release(ctx, h.NewAppName(), config, "")
	l := Ledger{ledger.Client{Addr: h.Edges[0].Addr, Host: app.Host}, app.Name, engine, h}
	if err != nil {
		return l, err
	}
	return l, Retry(ctx, func() error { return l.CheckReady(ctx) })
}

// Volume returns the ledger's volume, or the primary copy of that.
func (l Ledger) Volume(ctx context.Context) (api.Volume, error) {
	volumes, err := l.harness.Client.Volumes(ctx, l.Name)
	if err != nil || len(volumes) != 1 || volumes[0].Machine == nil {
		return api.Volume{}, errors.Join(err, fmt.Errorf("%s does not have just one volume, with a machine", l.Name))
	}
	return volumes[0], nil
}

// CheckReady fails unless the ledger answers, and any mirror could take over.
func (l Ledger) CheckReady(ctx context.Context) error {
	if _, err := l.Ping(ctx); err != nil {
		return err
	}
	v, err := l.Volume(ctx)
	if err != nil || !v.IsMirrored() {
		return err
	}
	if m := v.Mirroring; !m.InSync || m.Witness.ID == "" {
		return fmt.Errorf("the mirror of %s is not in sync, or has no witness: %s", l.Name, m.Problem)
	}
	machines, err := l.harness.Client.Machines(ctx, l.Name)
	waits := func(m api.Machine) bool {
		return m.HostStatus == api.HostOK && m.State.Asleep() && slices.Contains(m.Config.Standbys, *v.Machine)
	}
	if err == nil && (len(machines) != 2 || !slices.ContainsFunc(machines, waits)) {
		err = fmt.Errorf("%s does not have just one machine and its standby", l.Name)
	}
	return err
}

// NodeNamed returns a local node.
func (h *Harness) NodeNamed(name string) *localnode.Node {
	return h.Cluster.Nodes[slices.IndexFunc(h.Cluster.Nodes, func(n *localnode.Node) bool { return n.Name == name })]
}
