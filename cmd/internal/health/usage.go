package health

import (
	"fmt"
	"strconv"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	megabyte = 1 << 20
	gigabyte = 1 << 30
)

// usageText returns nil if the machine's host has reported no usage.
func usageText(m api.Machine) *api.UsageText {
	usage := m.Usage
	if usage == nil {
		return nil
	}
	text := &api.UsageText{Memory: nothing, CPU: nothing, Restarts: strconv.Itoa(usage.Restarts), Volume: nothing}
	if usage.MemoryBytes > 0 {
		text.Memory = size(usage.MemoryBytes)
		text.CPU = fmt.Sprintf("%.0f%%", 100*usage.CPUs)
	}
	if usage.Volume.TotalBytes > 0 {
		text.Volume = fmt.Sprintf("%d%% of %s", percentUsed(usage.Volume), size(usage.Volume.TotalBytes))
	}
	return text
}

// volumeProblem is empty unless the machine's volume is nearly full. The remedy doubles the volume.
func volumeProblem(app string, m api.Machine) string {
	if m.Usage == nil || m.Usage.Volume.Share() < machine.VolumeFilling {
		return ""
	}
	volume := m.Usage.Volume
	id := m.Config.Mount().Volume
	sizeGB := (volume.TotalBytes + gigabyte - 1) / gigabyte // a file system is a little smaller than its volume
	return fmt.Sprintf("volume %s is %d%% full: run `rouse volumes extend %[1]s --app %[3]s --size %[4]d`",
		id, percentUsed(volume), app, min(2*sizeGB, machine.MaxVolumeGB))
}

// percentUsed rounds down, so that only a full volume shows 100.
func percentUsed(volume machine.VolumeUsage) int64 {
	return 100 * volume.UsedBytes / max(volume.TotalBytes, 1)
}

func size(bytes int64) string {
	if bytes >= gigabyte {
		return fmt.Sprintf("%.1f GB", float64(bytes)/gigabyte)
	}
	return fmt.Sprintf("%d MB", (bytes+megabyte-1)/megabyte)
}

// LastSnapshot says when a volume's newest snapshot was taken, and where it is.
func LastSnapshot(v machine.Volume, now time.Time) string {
	last := v.Snapshots
	switch {
	case last.LastID == "" && v.IsScheduled():
		return "none yet"
	case last.LastID == "":
		return "none"
	}
	place := machine.DescribePlace(last.LastPlace)
	if last.LastPlace == v.Host {
		place = "on its own host"
	}
	return fmt.Sprintf("%s ago, %s", max(now.Sub(last.LastAt), 0).Round(time.Second), place)
}
