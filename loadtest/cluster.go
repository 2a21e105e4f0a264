package loadtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"

	"rouse/internal/api"
	"rouse/internal/bundle"
	"rouse/internal/localnode"
	"rouse/internal/machine"
	"rouse/internal/wan"
)

// withCluster has form add nodes to a new cluster, starts them, calls run, and
// removes all of it afterwards. With distance, a relay stands between the nodes.
func withCluster(ctx context.Context, distance bool, form, run func(*localnode.Cluster) error) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c := &localnode.Cluster{Command: []string{self}}
	if c.Dir, err = os.MkdirTemp("", "rouse-loadtest-*"); err != nil {
		return err
	}
	if distance {
		c.Network = wan.New()
	}
	defer func() { err = errors.Join(err, c.Close(), os.RemoveAll(c.Dir)) }()
	if err := form(c); err != nil {
		return err
	}
	if err := c.Start(ctx); err != nil {
		return err
	}
	return run(c)
}

// sleeper returns the config of a machine that runs and does nothing, for an
// hour at most. Its image is uploaded to the first node alone.
func sleeper(ctx context.Context, c *localnode.Cluster) (*api.RequestConfig, error) {
	dir, err := os.MkdirTemp(c.Dir, "app-*")
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	if _, err := bundle.Pack(&packed, dir); err != nil {
		return nil, err
	}
	image, err := c.Nodes[0].Client.Upload(ctx, &packed)
	return &api.RequestConfig{Config: machine.Config{Image: image, Init: machine.Init{Cmd: []string{"sleep", "3600"}}}}, err
}

// queryPairs runs SQL that selects a text and a number.
func queryPairs(ctx context.Context, n *localnode.Node, sql string) (map[string]float64, error) {
	table, err := n.Client.Query(ctx, sql)
	pairs := map[string]float64{}
	for _, row := range table.Rows {
		var key string
		var value float64
		err = errors.Join(err, json.Unmarshal(row[0], &key), json.Unmarshal(row[1], &value))
		pairs[key] = value
	}
	return pairs, err
}
