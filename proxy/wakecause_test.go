package proxy

import (
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
)

func TestAWakesCauseIsCutBetweenCharacters(t *testing.T) {
	var x exchange
	x.req = &message.Request{Target: []byte("/" + strings.Repeat("é", 200))}
	Equal(t, "the path", x.WakeCause().Path, "/"+strings.Repeat("é", 127))
}
