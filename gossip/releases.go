package gossip

import (
	"context"
	"slices"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// keptReleases counts failed and complete ones apart, so that a run of failures drops none to go back to.
	keptReleases = 10
	// keptImages is how many of an app's complete releases keep their images on the hosts that have them.
	keptImages = 5
)

// Releases returns an app's latest releases, newest first.
func (c *Cluster) Releases(app string) []cluster.Release { return c.directory.Releases(app) }

func releaseKey(app, id string) string { return directory.Key(directory.KindRelease, app+"/"+id) }

// BeginRelease numbers and stores a release. Any that is still running was interrupted.
func (c *Cluster) BeginRelease(ctx context.Context, app string, release cluster.Release) (cluster.Release, error) {
	c.belonging.Lock()
	release.ID = machine.NewID()
	release.Version = 1
	release.Status = cluster.ReleaseRunning
	release.CreatedAt = time.Now().UTC()
	records := map[string][]byte{}
	counts := map[bool]int{}
	for _, earlier := range c.Releases(app) {
		release.Version = max(release.Version, earlier.Version+1)
		complete := earlier.Status == cluster.ReleaseComplete
		counts[complete]++
		if counts[complete] >= keptReleases {
			records[releaseKey(app, earlier.ID)] = nil
		} else if earlier.Status == cluster.ReleaseRunning {
			earlier.Status = cluster.ReleaseInterrupted
			records[releaseKey(app, earlier.ID)] = directory.Encode(earlier)
		}
	}
	records[releaseKey(app, release.ID)] = directory.Encode(release)
	err := c.writeAllShared(records)
	c.belonging.Unlock()
	if err != nil {
		return release, err
	}
	return release, c.awaitCopy(ctx)
}

// EndRelease records what came of a release.
func (c *Cluster) EndRelease(ctx context.Context, app, id string, status cluster.ReleaseStatus) (cluster.Release, error) {
	releases := c.Releases(app)
	i := slices.IndexFunc(releases, func(r cluster.Release) bool { return r.ID == id })
	if i < 0 {
		return cluster.Release{}, machine.Errorf(machine.ErrNotFound, "release not found: %q", id)
	}
	releases[i].Status = status
	return releases[i], c.share(ctx, releaseKey(app, id), directory.Encode(releases[i]))
}

// ReleasedImages returns those that a rollback may need.
func (c *Cluster) ReleasedImages() (images []string) {
	for _, app := range c.Apps() {
		complete := slices.DeleteFunc(c.Releases(app.Name), func(r cluster.Release) bool { return r.Status != cluster.ReleaseComplete })
		for _, release := range complete[:min(len(complete), keptImages)] {
			images = append(images, release.Image)
		}
	}
	return images
}

func (c *Cluster) deleteBelongings(app string) error {
	records := map[string][]byte{}
	for _, release := range c.Releases(app) {
		records[releaseKey(app, release.ID)] = nil
	}
	for _, secret := range c.directory.Secrets(app) {
		records[directory.Key(directory.KindSecret, app+"/"+secret.Name)] = nil
	}
	return c.writeAllShared(records)
}
