// Package steer parses the header fields with which a visitor or an app asks for a request to go
// to a region or a machine. The fields are those of Fly's proxy.
package steer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

const maxRegions = 16

// Preference is where a request is to go. The zero value is anywhere.
type Preference struct {
	// Instance is the only machine to go to. PreferInstance is one to try first.
	Instance, PreferInstance string
	// Regions are tried in order, and then any other unless Forced is set.
	Regions []string
	Forced  bool
	// Not is a machine to avoid.
	Not string
}

// FromFields reads a request's steering fields. It returns nil if there are none.
func FromFields(fields []message.Field) (preference *Preference, err error) {
	for _, f := range fields {
		if len(f.Name) < len("fly-force-region") || f.Name[0]|0x20 != 'f' || len(f.Value) == 0 {
			continue
		}
		next := Preference{}
		if preference != nil {
			next = *preference
		}
		switch value := string(f.Value); {
		case message.Is(f.Name, "fly-force-region"):
			next.Regions, err = parseRegions(value)
			next.Forced = true
		case message.Is(f.Name, "fly-prefer-region") && !next.Forced:
			next.Regions, err = parseRegions(value)
		case message.Is(f.Name, "fly-force-instance-id"):
			next.Instance, err = parseID(value)
		case message.Is(f.Name, "fly-prefer-instance-id"):
			next.PreferInstance, err = parseID(value)
		default:
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		preference = new(next)
	}
	return preference, nil
}

func parseID(text string) (string, error) {
	if machine.CheckName("", text) != nil {
		return "", fmt.Errorf("%.70q is not a machine's id", text)
	}
	return text, nil
}

func parseRegions(list string) (regions []string, err error) {
	for region := range strings.SplitSeq(strings.ToLower(strings.Trim(list, `"`)), ",") {
		region = strings.TrimSpace(region)
		if machine.CheckName("", region) != nil {
			return nil, fmt.Errorf("%.70q is not a region", region)
		}
		regions = append(regions, region)
		if len(regions) > maxRegions {
			return nil, errors.New("it has more than 16 regions")
		}
	}
	return regions, nil
}

// Steers returns the targets to try, in order.
func (c *Preference) Steers() (steers []wakeup.Steer) {
	if c.Instance != "" {
		return []wakeup.Steer{{Want: wakeup.Want{Only: c.Instance, Not: c.Not}}}
	}
	if c.PreferInstance != "" {
		steers = append(steers, wakeup.Steer{Want: wakeup.Want{Only: c.PreferInstance, Not: c.Not}, Preferred: true})
	}
	anywhere := !c.Forced || len(c.Regions) == 0
	for _, region := range c.Regions {
		if region == "any" {
			anywhere = true
			break
		}
		steers = append(steers, wakeup.Steer{Want: wakeup.Want{Not: c.Not}, Regions: cluster.RegionsIn(region), Preferred: true})
	}
	if anywhere {
		steers = append(steers, wakeup.Steer{Want: wakeup.Want{Not: c.Not}})
	}
	steers[len(steers)-1].Preferred = false
	return slices.Clip(steers)
}
