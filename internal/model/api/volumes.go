package api

import "rouse/internal/model/machine"

// Volume is a volume as the API shows it.
type Volume struct {
	machine.Volume
	HostStatus HostStatus `json:"host_status"`
	// Zone is its host, and Encrypted always false.
	Zone      string `json:"zone"`
	Encrypted bool   `json:"encrypted"`
	// Machine is null while no machine has it.
	Machine *string `json:"attached_machine_id"`
}

// VolumeRequest creates a volume.
type VolumeRequest struct {
	Name   string `json:"name"`
	Region string `json:"region,omitempty"`
	SizeGB int    `json:"size_gb,omitempty"`
	// Compute and Wake are those of the machine that is to have it, which its host must suit.
	Compute machine.Guest `json:"compute,omitzero"`
	Wake    machine.Wake  `json:"wake,omitzero"`
	// These two of Fly's are refused: an empty volume in their place would look like lost data.
	SnapshotID     string `json:"snapshot_id,omitempty"`
	SourceVolumeID string `json:"source_volume_id,omitempty"`
}

// ExtendRequest has a volume's new size.
type ExtendRequest struct {
	SizeGB int `json:"size_gb"`
}

// Extended answers it. No restart is ever left to do.
type Extended struct {
	Volume       Volume `json:"volume"`
	NeedsRestart bool   `json:"needs_restart"`
}
