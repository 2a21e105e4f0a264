package report

import (
	"fmt"
	"io"
	"math"
	"slices"
)

// Comparison is the numbers that two runs of a scenario share.
type Comparison struct {
	Changes  []Change `json:"changes"`
	Warnings []string `json:"warnings,omitempty"`
}

// Change is one number in both runs. Overlap is set if the ranges of their rounds do.
type Change struct {
	Key     string  `json:"key"`
	Before  float64 `json:"before"`
	After   float64 `json:"after"`
	Unit    Unit    `json:"unit,omitempty"`
	Overlap bool    `json:"rounds_overlap,omitempty"`
}

// Compare refuses runs of different scenarios.
func Compare(before, after *Report) (c Comparison, err error) {
	if before.Scenario != after.Scenario {
		return c, fmt.Errorf("the runs are of different scenarios: %q and %q", before.Scenario, after.Scenario)
	}
	for _, pair := range [][2]string{{before.Summary, after.Summary}, {before.Setting, after.Setting}} {
		if pair[0] != pair[1] {
			c.Warnings = append(c.Warnings, fmt.Sprintf("the runs differ: %q, and then %q", pair[0], pair[1]))
		}
	}
	later := after.values()
	for _, a := range before.values() {
		if i := slices.IndexFunc(later, func(b Figure) bool { return b.Key == a.Key }); i >= 0 {
			b := later[i]
			overlap := len(a.Range) == 2 && len(b.Range) == 2 && a.Range[0] <= b.Range[1] && b.Range[0] <= a.Range[1]
			c.Changes = append(c.Changes, Change{a.Key, a.Value, b.Value, a.Unit, overlap})
		}
	}
	c.Warnings = slices.Concat(c.Warnings, prefixed("before: ", before.Warnings), prefixed("after: ", after.Warnings))
	return c, nil
}

func prefixed(prefix string, lines []string) (all []string) {
	for _, line := range lines {
		all = append(all, prefix+line)
	}
	return all
}

// WriteText writes the changes as a table.
func (c Comparison) WriteText(w io.Writer) {
	rows := [][]string{{"Key", "Before", "After", "Change"}}
	for _, change := range c.Changes {
		var share string
		if change.Before != 0 && change.Before != change.After {
			share = fmt.Sprintf("%+.1f%%", 100*(change.After-change.Before)/math.Abs(change.Before))
		}
		if change.Overlap && share != "" {
			share += ", within the rounds' spread"
		}
		rows = append(rows, []string{change.Key, Figure{
			Value: change.Before,
			Unit:  change.Unit,
		}.formatValue(), Figure{Value: change.After, Unit: change.Unit}.formatValue(), share})
	}
	writeTable(w, rows)
}
