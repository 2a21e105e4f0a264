package machine

// VolumeFilling is the share of a volume at which its use is reported as a problem.
const VolumeFilling = 0.9

// Usage is what a machine uses, as its host last measured.
type Usage struct {
	// MemoryBytes leaves out cached files that the kernel can drop. It is zero for a machine without a process.
	MemoryBytes int64 `json:"memory_bytes"`
	// CPUSeconds is the processor time of the current run, and CPUs how many cores it has lately kept busy.
	CPUSeconds float64 `json:"cpu_seconds"`
	CPUs       float64 `json:"cpus"`
	// Restarts counts the runs that the host has restarted because they crashed or hung.
	Restarts int `json:"restarts"`
	// Volume is missing for a machine without a volume, and until the volume has been measured.
	Volume VolumeUsage `json:"volume,omitzero"`
}

// VolumeUsage is how full a volume's file system is.
type VolumeUsage struct {
	UsedBytes  int64 `json:"used_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

// Share returns the part of the volume that is used, from 0 to 1.
func (v VolumeUsage) Share() float64 { return float64(v.UsedBytes) / float64(max(v.TotalBytes, 1)) }
