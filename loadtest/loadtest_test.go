package loadtest

import (
	"slices"
	"strings"
	"testing"

	"rouse/internal/lab/report"
	. "rouse/internal/lab/testenv"
)

func TestAThresholdAllowsOnlyItsOwnKindOfError(t *testing.T) {
	for text, want := range map[string]string{"p99<50ms": "failed lost", "lost=0": "failed", "failed<9": "lost", "errors<1%": ""} {
		threshold, err := report.ParseThreshold(text)
		Check(t, err)
		keys := warmScenario.MustBeZero([]report.Threshold{threshold})
		keys = slices.DeleteFunc(keys, func(key string) bool { return key != "failed" && key != "lost" })
		Equal(t, "what must be 0 beside "+text, strings.Join(keys, " "), want)
	}
}
