package machine

import (
	"cmp"
	"fmt"
	"time"
)

// SnapshotPrefix begins every snapshot's id.
const SnapshotPrefix = "vs_"

// PlaceBucket is the place of a snapshot in the bucket. Any other place is a host's name, which it cannot be.
const PlaceBucket = "(bucket)"

const (
	defaultRetentionDays    = 5
	defaultSnapshotInterval = 24 * time.Hour
	// MaxRetentionDays is Fly's limit.
	MaxRetentionDays    = 60
	minSnapshotInterval = time.Minute
	// MaxSnapshots is the most that one place keeps of one volume. A schedule may take up to
	// maxScheduledSnapshots of them.
	MaxSnapshots          = 2000
	maxScheduledSnapshots = 1500
)

// Snapshot is a volume's data at one moment. The JSON names that Fly has are Fly's.
type Snapshot struct {
	ID  string `json:"id"`
	App string `json:"app"`
	// AppID tells the app from an earlier one of its name, whose snapshots the bucket may still have.
	AppID string `json:"app_id"`
	// Series is as Volume.SeriesID returns it.
	Series     string    `json:"series"`
	VolumeName string    `json:"volume_name"`
	CreatedAt  time.Time `json:"created_at"`
	// VolumeBytes is the volume's size, and AddedBytes what this snapshot added to its place.
	VolumeBytes int64  `json:"volume_size"`
	AddedBytes  int64  `json:"size"`
	Place       string `json:"place"`
	// Status is "created", or "failed" for one that cannot be read, whose Error says why.
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}

// SizeGB returns the size of the smallest volume that the snapshot can be restored to.
func (s *Snapshot) SizeGB() int { return int((s.VolumeBytes + 1<<30 - 1) >> 30) }

// DescribePlace puts a place into words, such as "on ams-2".
func DescribePlace(place string) string {
	if place == PlaceBucket {
		return "in the bucket"
	}
	return "on " + place
}

// SnapshotPolicy says when a volume's snapshots are taken, and how long they stay. As a change
// to a policy, it leaves alone what it does not set.
type SnapshotPolicy struct {
	Scheduled     *bool    `json:"auto_backup_enabled,omitempty"`
	RetentionDays int      `json:"snapshot_retention,omitempty"`
	Interval      Duration `json:"snapshot_interval,omitempty"`
}

// IsScheduled reports whether the volume's host takes snapshots by itself.
func (p SnapshotPolicy) IsScheduled() bool { return p.Scheduled != nil && *p.Scheduled }

// WithDefaults returns the policy with every field set.
func (p SnapshotPolicy) WithDefaults() SnapshotPolicy {
	return SnapshotPolicy{new(false), defaultRetentionDays, Duration(defaultSnapshotInterval)}.With(p)
}

// With returns the policy after a change.
func (p SnapshotPolicy) With(change SnapshotPolicy) SnapshotPolicy {
	return SnapshotPolicy{
		Scheduled:     cmp.Or(change.Scheduled, p.Scheduled),
		RetentionDays: cmp.Or(change.RetentionDays, p.RetentionDays),
		Interval:      cmp.Or(change.Interval, p.Interval),
	}
}

// Retention returns how long a snapshot stays.
func (p SnapshotPolicy) Retention() time.Duration {
	return time.Duration(p.WithDefaults().RetentionDays) * 24 * time.Hour
}

// Validate refuses a policy that no volume can have.
func (p SnapshotPolicy) Validate() error {
	p = p.WithDefaults()
	switch interval := p.Interval.Std(); {
	case p.RetentionDays < 1 || p.RetentionDays > MaxRetentionDays:
		return Errorf(ErrInvalid, "snapshot_retention is from 1 to %d days, not %d", MaxRetentionDays, p.RetentionDays)
	case interval < minSnapshotInterval:
		return Errorf(ErrInvalid, "snapshot_interval is at least a minute, not %s", interval)
	case p.Retention()/interval > maxScheduledSnapshots:
		return Errorf(ErrInvalid, "a snapshot every %s for %d days makes more than %d: raise snapshot_interval, or lower snapshot_retention",
			interval, p.RetentionDays, maxScheduledSnapshots)
	}
	return nil
}

// SnapshotHistory is what a volume's host knows of the volume's snapshots.
type SnapshotHistory struct {
	// LastID, LastAt and LastPlace are those of the newest snapshot, if there is one.
	LastID    string    `json:"last_id,omitempty"`
	LastAt    time.Time `json:"last_at,omitzero"`
	LastPlace string    `json:"last_place,omitempty"`
	// Places has every place that may keep one.
	Places []string `json:"places,omitempty"`
	// Error says why the latest scheduled snapshot failed, until one succeeds.
	Error string `json:"error,omitempty"`
}

// snapshotGrace is how long a scheduled snapshot may take, beyond one interval, before it counts as late.
const snapshotGrace = time.Hour

// SnapshotProblem is empty unless the volume's scheduled snapshots are failing or late.
func (v *Volume) SnapshotProblem(now time.Time) string {
	age := now.Sub(v.Snapshots.LastAt)
	switch {
	case !v.IsScheduled():
		return ""
	case v.Snapshots.Error != "":
		return fmt.Sprintf("the scheduled snapshot of volume %s has failed: %s", v.ID, v.Snapshots.Error)
	case v.Snapshots.LastID != "" && age > 2*v.WithDefaults().Interval.Std()+snapshotGrace:
		return fmt.Sprintf("volume %s has had no snapshot for %s", v.ID, age.Round(time.Minute))
	}
	return ""
}
