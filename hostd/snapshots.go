package hostd

import (
	"cmp"
	"path/filepath"
	"strings"

	"rouse/hostd/internal/snapshots"
	"rouse/internal/model/machine"
)

type (
	// Bucket says where in S3 snapshots go.
	Bucket = snapshots.Bucket
	// Snapshots is the snapshots in one place.
	Snapshots = snapshots.Repository
	// SnapshotDeletion chooses snapshots to delete.
	SnapshotDeletion = snapshots.Deletion
)

// BucketAt returns the bucket at a URL, with its secrets and its region from the environment.
func BucketAt(url string, getenv func(string) string) Bucket {
	return Bucket{
		URL:       url,
		Region:    cmp.Or(getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION")),
		AccessKey: strings.TrimSpace(getenv(snapshots.AccessKeyVariable)),
		SecretKey: strings.TrimSpace(getenv(snapshots.SecretKeyVariable)),
		Key:       strings.TrimSpace(getenv(snapshots.KeyVariable)),
	}
}

func (h *Host) openSnapshots() (err error) {
	h.keptSnapshots = snapshots.OpenDirectory(filepath.Join(h.opts.Dir, "snapshots"), h.opts.Node.Name, h.images.MakeRoomForChunk)
	if h.opts.Bucket.URL != "" {
		h.bucket, err = h.opts.Bucket.Open()
	}
	return err
}

// SnapshotsIn returns the bucket's snapshots for machine.PlaceBucket, and otherwise those that this host keeps.
func (h *Host) SnapshotsIn(place string) (*Snapshots, error) {
	if place != machine.PlaceBucket {
		return h.keptSnapshots.Repository, nil
	}
	if h.bucket == nil {
		return nil, machine.Errorf(machine.ErrPrecondition, "node %s has no --bucket", h.opts.Node.Name)
	}
	return h.bucket, nil
}

// RemoveSnapshotsOf removes what this host keeps of a deleted app's snapshots.
func (h *Host) RemoveSnapshotsOf(app string) error { return h.keptSnapshots.RemoveApp(app) }
