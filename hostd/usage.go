package hostd

import (
	"context"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const (
	// A started machine is first measured after firstUsageDelay, so that the measurement does not
	// compete with the request that woke it, and then at usageInterval.
	firstUsageDelay = time.Second
	usageInterval   = 10 * time.Second
	// lastUsageTimeout bounds how long a machine that is going to sleep can keep a request waiting for the measurement.
	lastUsageTimeout = 100 * time.Millisecond
)

// Usage returns what a machine used when it was last measured. It never wakes the machine.
func (h *Host) Usage(id string) machine.Usage {
	m, err := h.find(id)
	if err != nil {
		return machine.Usage{}
	}
	_, usage := m.currentUsage()
	return usage
}

// currentUsage returns the machine's status, and its usage as far as that holds in the machine's state.
func (m *machineActor) currentUsage() (machine.Status, machine.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	usage := m.usage
	switch m.status.State {
	case machine.Started:
	case machine.Suspended:
		usage.CPUs = 0
		usage.MemoryBytes = min(usage.MemoryBytes, int64(m.status.Config.Guest.Memory()-m.status.FreedMB)<<20)
	default:
		usage = machine.Usage{Restarts: usage.Restarts, Volume: usage.Volume}
	}
	return m.status, usage
}

// watchUsage measures a run until ctx ends.
func (m *machineActor) watchUsage(ctx context.Context, instance driver.Instance) {
	var earlier machine.Usage
	var earlierAt time.Time
	for pause := firstUsageDelay; tasks.Pause(ctx, pause); pause = min(2*pause, usageInterval) {
		measuring, cancel := context.WithTimeout(ctx, usageInterval)
		usage, err := instance.Usage(measuring)
		cancel()
		if err != nil || ctx.Err() != nil {
			continue
		}
		if !earlierAt.IsZero() {
			usage.CPUs = max(usage.CPUSeconds-earlier.CPUSeconds, 0) / time.Since(earlierAt).Seconds()
		}
		earlier = usage
		earlierAt = time.Now()
		m.setUsage(usage)
	}
}

// measureVolume takes the figure that a machine's volume will have for as long as the machine sleeps.
func (m *machineActor) measureVolume() {
	if len(m.spec.Config.Mounts) == 0 || m.previousState != machine.Started {
		return
	}
	ctx, cancel := context.WithTimeout(m.host.ctx, lastUsageTimeout)
	defer cancel()
	if usage, err := m.instance.Usage(ctx); err == nil {
		m.setUsage(usage)
	}
}

func (m *machineActor) setUsage(measured machine.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.MemoryBytes = measured.MemoryBytes
	m.usage.CPUSeconds = measured.CPUSeconds
	m.usage.CPUs = measured.CPUs
	if measured.Volume.TotalBytes > 0 {
		m.usage.Volume = measured.Volume
		m.extendIfFillingLocked()
	}
}

// forgetVolumeUsage drops a figure that no longer holds. The next run measures the volume again.
func (m *machineActor) forgetVolumeUsage() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Volume = machine.VolumeUsage{}
}
