package deploy

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// A machine on trial is cordoned until it is ready. Its metadata names the machine that it is
// to replace, so that the next deploy can finish or undo what a killed deploy left.
const (
	metadataReplaces = "rouse_replaces"
	nobody           = "nobody"
)

func withMetadata(config machine.Config, added map[string]string) machine.Config {
	metadata := map[string]string{}
	maps.Copy(metadata, config.Metadata)
	maps.Copy(metadata, added)
	config.Metadata = metadata
	return config
}

func onTrial(config machine.Config, next creation) api.MachineRequest {
	req := request(withMetadata(config, map[string]string{metadataReplaces: cmp.Or(next.replaces.ID, nobody)}))
	req.Region = next.region
	req.SkipServiceRegistration = true
	return req
}

// withoutTrial returns a config without the metadata of a trial or a cover.
func withoutTrial(config machine.Config) machine.Config {
	config.Metadata = maps.Clone(config.Metadata)
	delete(config.Metadata, metadataReplaces)
	delete(config.Metadata, machine.MetadataCovers)
	return config
}

// tryCanary boots the new config on a machine that no request reaches, and then destroys that machine.
func (c *change) tryCanary(ctx context.Context, p groupPlan, existing []api.Machine) error {
	canary, err := c.create(ctx, onTrial(p.Config, creation{region: p.updates[0].Region}), existing)
	if err == nil {
		err = c.verify(ctx, canary)
	}
	if err != nil {
		return err
	}
	c.say("Destroying the canary %s", canary.ID)
	if err := c.destroy(context.WithoutCancel(ctx), canary); err != nil {
		return err
	}
	c.created = c.created[:len(c.created)-1]
	return nil
}

// admitCreated uncordons the machines on trial, except those that replace a machine which the
// owner had cordoned.
func (c *change) admitCreated(ctx context.Context, existing []api.Machine) error {
	return inParallel(c.created, func(m api.Machine) error {
		if old, found := predecessor(m, existing); !m.Cordoned || found && old.Cordoned {
			return nil
		}
		c.say("Sending requests to machine %s", m.ID)
		return c.Client.Act(context.WithoutCancel(ctx), c.app, m.ID, client.Uncordon)
	})
}

func predecessor(m api.Machine, all []api.Machine) (api.Machine, bool) {
	if i := slices.IndexFunc(all, func(old api.Machine) bool { return old.ID == m.Config.Metadata[metadataReplaces] }); i >= 0 {
		return all[i], true
	}
	return api.Machine{}, false
}

func (c *change) endTrial(ctx context.Context, m api.Machine) error {
	if m.Config.Metadata[metadataReplaces] == "" {
		return nil
	}
	return c.Client.DeleteMetadata(ctx, c.app, m.ID, metadataReplaces)
}

// takeOver leases an app's machines, resolves any trial or cover that a killed deploy left, and returns
// all of the app's machines.
func (c *change) takeOver(ctx context.Context) ([]api.Machine, error) {
	machines, err := c.leaseMachines(ctx)
	left := slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool {
		return m.Config.Metadata[metadataReplaces] == "" && !m.Config.IsCover() || !isOwned(m) || m.Retired
	})
	if err != nil || len(left) == 0 {
		return machines, err
	}
	c.resolvedTrials = true
	if err := inParallel(left, func(m api.Machine) error { return c.resolveTrial(ctx, m, machines) }); err != nil {
		return nil, err
	}
	return c.leaseMachines(ctx)
}

// resolveTrial keeps a machine that had passed its trial, and otherwise keeps its predecessor.
func (c *change) resolveTrial(ctx context.Context, m api.Machine, all []api.Machine) error {
	old, found := predecessor(m, all)
	switch {
	case m.Config.IsCover():
		c.say("Destroying the cover %s, which an interrupted deploy left", m.ID)
		return c.retire(ctx, m)
	case m.Cordoned && (found || m.Config.Metadata[metadataReplaces] == nobody):
		c.say("Destroying machine %s, which an interrupted deploy left on trial", m.ID)
		return c.destroy(ctx, m)
	case m.HostStatus != api.HostOK:
		return nil
	case found:
		c.say("Destroying machine %s, which an interrupted deploy had replaced", old.ID)
		if err := c.retire(ctx, old); err != nil {
			return err
		}
	}
	return c.endTrial(ctx, m)
}
