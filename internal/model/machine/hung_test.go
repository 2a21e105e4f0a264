package machine

import (
	"encoding/json"
	"testing"
	"time"

	"rouse/internal/lab/testenv"
)

func TestHungAfterSurvivesJSON(t *testing.T) {
	for input, want := range map[string]time.Duration{
		`{}`:                     30 * time.Second,
		`{"hung_after":"1s"}`:    time.Second,
		`{"hung_after":"1m30s"}`: 90 * time.Second,
		`{"hung_after":"off"}`:   0,
	} {
		var restart Restart
		testenv.Check(t, json.Unmarshal([]byte(input), &restart))
		testenv.Check(t, restart.validate())
		testenv.Equal(t, input, restart.HungTimeout(), want)
		written, err := json.Marshal(restart)
		testenv.Check(t, err)
		testenv.Equal(t, "the JSON", string(written), input)
	}
}

func TestHungAfterIsAtLeastASecond(t *testing.T) {
	for _, text := range []string{"0s", "999ms", "-1ns", "30", "never"} {
		testenv.ErrorContains(t, new(HungAfter).UnmarshalText([]byte(text)), "at least 1s", `"off"`)
	}
	testenv.ErrorContains(t, Restart{HungAfter: HungAfter(time.Millisecond)}.validate(), "at least 1s")
}
