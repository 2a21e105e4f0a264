package apiserver_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestFollowedLogsBeginWithTheNewestLinesOfAllHostsTogether(t *testing.T) {
	t.Parallel()
	counts := map[string]int{"old": 520, "new": 3, "last": 1}
	c := nodetest.Start(t, 2, func(spec *machine.Spec) (b hostdtest.Behavior) {
		for i := range counts[spec.Name] {
			b.Output = append(b.Output, fmt.Sprint(spec.Name, i))
		}
		return b
	})
	n := c.Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	Equal(t, "both machines are on one host", create(t, n, "old").Host == create(t, n, "new").Host, false)

	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var got []string
	_ = n.Client.Logs(ctx, "shop", client.LogQuery{Lines: 6, Follow: true}, func(line machine.LogLine) { // only ctx ends it
		got = append(got, line.Text)
		switch line.Text {
		case "new2":
			create(t, n, "last")
		case "last0":
			cancel()
		}
	})
	got = slices.DeleteFunc(got, func(text string) bool { return text == "started" })
	Same(t, "the lines", got, []string{"old518", "old519", "new0", "new1", "new2", "last0"})
}
