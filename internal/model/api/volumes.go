package api

import "rouse/internal/model/machine"

// Volume is a volume as the API shows it.
type Volume struct {
	machine.Volume
	HostStatus HostStatus `json:"host_status"`
	// Zone is the volume's host, and Encrypted is always false. Both are there for Fly's clients.
	Zone      string `json:"zone"`
	Encrypted bool   `json:"encrypted"`
	// Machine is null while the volume is attached to no machine.
	Machine *string `json:"attached_machine_id"`
}

// VolumeRequest creates a volume.
type VolumeRequest struct {
	Name   string `json:"name"`
	Region string `json:"region,omitempty"`
	SizeGB int    `json:"size_gb,omitempty"`
	// Compute and Wake describe the machine that is to mount the volume. The volume's host must suit them.
	Compute machine.Guest `json:"compute,omitzero"`
	Wake    machine.Wake  `json:"wake,omitzero"`
	// SnapshotID and SourceVolumeID are refused: an empty volume in their place would look like lost data.
	SnapshotID     string `json:"snapshot_id,omitempty"`
	SourceVolumeID string `json:"source_volume_id,omitempty"`
}

// ExtendRequest has a volume's new size.
type ExtendRequest struct {
	SizeGB int `json:"size_gb"`
}

// Extended answers an ExtendRequest. NeedsRestart is always false, since the host restarts the machine.
type Extended struct {
	Volume       Volume `json:"volume"`
	NeedsRestart bool   `json:"needs_restart"`
}
