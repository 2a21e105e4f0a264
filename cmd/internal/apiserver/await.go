package apiserver

import (
	"context"
	"slices"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// gossipGrace is how long a node waits to hear of something that the client may just have
// made through another node.
const gossipGrace = 500 * time.Millisecond

// awaitGossip reports whether heard returns true, now or within gossipGrace. A node that
// stands alone has nothing to wait for.
func (s *Server) awaitGossip(ctx context.Context, heard func() bool) bool {
	deadline := time.Now().Add(gossipGrace)
	for !heard() {
		if s.Fleet.Control == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(gossipGrace / 50)
	}
	return true
}

func (s *Server) awaitApp(ctx context.Context, app string) (err error) {
	s.awaitGossip(ctx, func() bool {
		_, err = s.Fleet.App(app)
		return err == nil
	})
	return err
}

func (s *Server) awaitMachine(ctx context.Context, id string) (m cluster.Listing, found bool) {
	s.awaitGossip(ctx, func() bool {
		m, found = s.Fleet.Machine(id)
		return found
	})
	return m, found
}

func (s *Server) awaitVolume(ctx context.Context, app, id string) (machine.Volume, error) {
	var volumes []machine.Volume
	index := -1
	s.awaitGossip(ctx, func() bool {
		volumes = s.Fleet.Volumes(app)
		index = slices.IndexFunc(volumes, func(v machine.Volume) bool { return v.ID == id })
		return index >= 0
	})
	if index < 0 {
		return machine.Volume{}, machine.Errorf(machine.ErrNotFound, "volume not found: %q", id)
	}
	return volumes[index], nil
}
