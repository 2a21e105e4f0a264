package gossip

import (
	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
)

// AppID returns the id in an app's record, and false if the app has no record.
func (c *Cluster) AppID(app string) (id string, exists bool) { return c.directory.AppID(app) }

// PublishKeptLogs says whether this node has logs of an app's destroyed machines. It never blocks.
func (c *Cluster) PublishKeptLogs(app, appID string, kept bool) {
	var value []byte
	if kept {
		value = record.Encode(directory.KeptLogs{App: app})
	}
	c.pending.set(record.Key(directory.KindKeptLogs, appID), value)
}

// LogKeepers returns the hosts that have logs of an app's destroyed machines, sorted.
func (c *Cluster) LogKeepers(app string) []string { return c.directory.LogKeepers(app) }
