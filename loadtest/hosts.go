package loadtest

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"rouse/internal/model/api"
	"rouse/internal/model/bundle"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

// startHosts starts local nodes that each have both roles. region gives the region of the ith node.
func startHosts(ctx context.Context, h *harness.Harness, count int, region func(i int) string, flags ...string) error {
	h.Progressf("starting %d nodes", count)
	for i := range count {
		if _, err := h.AddNode(fmt.Sprint("host-", i), region(i), flags...); err != nil {
			return err
		}
	}
	return h.StartNodes(ctx)
}

// uploadIdleProgram returns the config of a machine that does nothing, for an hour at most. Its
// image is an empty directory, which only the first node has so far.
func uploadIdleProgram(ctx context.Context, h *harness.Harness) (*api.RequestConfig, error) {
	empty, err := os.MkdirTemp(h.Dir, "app-*")
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	if _, err := bundle.Pack(&packed, empty); err != nil {
		return nil, err
	}
	image, err := h.Client.Upload(ctx, &packed)
	return &api.RequestConfig{Config: machine.Config{Image: image, Init: machine.Init{Cmd: []string{"sleep", "3600"}}}}, err
}
