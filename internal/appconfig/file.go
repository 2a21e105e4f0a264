// Package appconfig reads rouse.toml, which is fly.toml with a [wake] table,
// and turns it into the config of a machine for each process group.
package appconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"rouse/internal/machine"
)

// file is the TOML. A pointer tells a zero that was written from a missing key.
type file struct {
	App           string            `toml:"app"`
	PrimaryRegion string            `toml:"primary_region"`
	KillSignal    signal            `toml:"kill_signal"`
	KillTimeout   seconds           `toml:"kill_timeout"`
	Env           map[string]scalar `toml:"env"`
	Build         build             `toml:"build"`
	Processes     map[string]string `toml:"processes"`
	HTTPService   *httpService      `toml:"http_service"`
	Services      []service         `toml:"services"`
	Restart       []restart         `toml:"restart"`
	VM            []vm              `toml:"vm"`
	Wake          wake              `toml:"wake"`
	// mounts is read apart: see readMounts.
	mounts []mount
	// warnings are about keys that were read, and cannot all have their way.
	warnings []string
}

func (f *file) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(f.warnings, warning) {
		f.warnings = append(f.warnings, warning)
	}
}

type build struct {
	Image       string            `toml:"image"`
	Dockerfile  string            `toml:"dockerfile"`
	Target      string            `toml:"build-target"`
	TargetAlias string            `toml:"build_target"`
	Args        map[string]scalar `toml:"args"`
}

type restart struct {
	Policy    string   `toml:"policy"`
	Retries   *int     `toml:"retries"`
	Processes []string `toml:"processes"`
}

type wake struct {
	Idle         duration          `toml:"idle"`
	StopAfter    durationOrOff     `toml:"stop_after"`
	Budget       duration          `toml:"budget"`
	MaxHeld      *int              `toml:"max_held"`
	Patience     duration          `toml:"patience"`
	Regions      []string          `toml:"regions"`
	MaxMachines  *int              `toml:"max_machines"`
	DestroyAfter duration          `toml:"destroy_after"`
	HostLabels   map[string]string `toml:"host_labels"`
	Isolation    string            `toml:"isolation"`
	Standby      *bool             `toml:"standby"`
	Public       *bool             `toml:"public"`
	AllowFrom    []string          `toml:"allow_from"`
}

// The types below are structs because the decoder fills a plain string or
// integer type directly, without asking its UnmarshalText.

// scalar is a string, number or boolean, as text. A table leaves it unset.
type scalar struct {
	text string
	set  bool
}

func (s *scalar) UnmarshalText(text []byte) error {
	s.text, s.set = string(text), true
	return nil
}

type signal struct{ machine.Signal }

type autostop struct{ machine.Autostop }

// duration has a unit, and is not zero, which would read as the default.
type duration struct{ value machine.Duration }

func (d *duration) UnmarshalText(text []byte) error {
	if err := d.value.UnmarshalText(text); err != nil {
		return err
	}
	if d.value == 0 {
		return errors.New(`the duration must be above zero, such as "1ms"`)
	}
	return nil
}

// seconds is a duration, or a bare number of seconds.
type seconds struct{ duration }

func (s *seconds) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return nil
	}
	if strings.Trim(string(text), "0123456789") == "" {
		text = []byte(string(text) + "s")
	}
	return s.duration.UnmarshalText(text)
}

type durationOrOff struct{ duration }

func (d *durationOrOff) UnmarshalText(text []byte) error {
	if string(text) == "off" || string(text) == "false" {
		return nil
	}
	return d.duration.UnmarshalText(text)
}
