package dbwire

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func message(kind, body string) string {
	return kind + string(binary.BigEndian.AppendUint32(nil, uint32(len(body)+4))) + body
}

// In a script, a step begins with > for the client's bytes, and with < for the server's.
func TestAConnectionIsIdleOnlyWhenEveryQueryHasItsAnswer(t *testing.T) {
	var (
		startup = ">" + message("", "\x00\x03\x00\x00user\x00u\x00\x00")
		ssl     = ">" + message("", "\x04\xd2\x16\x2f")
		query   = ">" + message("Q", "select 1\x00")
		ready   = "<" + message("Z", "I")
		parse   = ">" + message("P", "\x00select 1\x00\x00\x00")
		sync    = ">" + message("S", "")
		get     = ">*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"
	)
	for name, c := range map[string]struct {
		database machine.Database
		script   []string
		idle     bool
	}{
		"logged in":                    {machine.Postgres, []string{startup, "<" + message("R", "\x00\x00\x00\x00"), ready}, true},
		"logging in":                   {machine.Postgres, []string{startup, "<" + message("R", "\x00\x00\x00\x03")}, false},
		"TLS refused":                  {machine.Postgres, []string{ssl, "<N", startup, ready}, true},
		"TLS":                          {machine.Postgres, []string{ssl, "<S", startup, ready}, false},
		"answered":                     {machine.Postgres, []string{startup, ready, query, "<" + message("C", "SELECT 1\x00"), ready}, true},
		"a notice":                     {machine.Postgres, []string{startup, ready, query, "<" + message("N", "slow")}, false},
		"a row like ReadyForQuery":     {machine.Postgres, []string{startup, ready, query, "<" + message("D", ready[1:])}, false},
		"one of two answered":          {machine.Postgres, []string{startup, ready, query, query, ready}, false},
		"in a transaction":             {machine.Postgres, []string{startup, ready, query, "<" + message("Z", "T")}, false},
		"an extended query":            {machine.Postgres, []string{startup, ready, parse, sync, ready}, true},
		"an extended query, no Sync":   {machine.Postgres, []string{startup, ready, parse, "<" + message("1", "")}, false},
		"an extended COPY":             {machine.Postgres, []string{startup, ready, parse, sync, ">" + message("c", ""), sync, ready}, true},
		"a COPY being applied":         {machine.Postgres, []string{startup, ready, query, ">" + message("c", "")}, false},
		"a push during a command":      {machine.Redis, []string{get, "<>2\r\n$10\r\ninvalidate\r\n$9\r\nsubscribe\r\n"}, false},
		"a push that subscribes":       {machine.Redis, []string{get, "<>3\r\n$10\r\npsubscribe\r\n$1\r\na\r\n:1\r\n"}, true},
		"HTTP at PostgreSQL's port":    {machine.Postgres, []string{">GET / HTTP/1.1\r\n\r\n", ready}, false},
		"a reply":                      {machine.Redis, []string{get, "<$4\r\na\r\nb\r\n"}, true},
		"a nil":                        {machine.Redis, []string{get, "<$-1\r\n"}, true},
		"an inline command":            {machine.Redis, []string{">\r\nPING\r\n", "<+PONG\r\n"}, true},
		"a long error":                 {machine.Redis, []string{get, "<-ERR " + strings.Repeat("x", 99) + "\r\n"}, true},
		"half a reply":                 {machine.Redis, []string{get, "<*2\r\n*1\r\n:1\r\n"}, false},
		"a map":                        {machine.Redis, []string{get, "<%1\r\n+a\r\n*0\r\n"}, true},
		"a blocking command, second":   {machine.Redis, []string{get, get, "<+OK\r\n"}, false},
		"a subscriber":                 {machine.Redis, []string{get, "<*1\r\n:1\r\n*1\r\n:2\r\n"}, true},
		"a subscriber's later command": {machine.Redis, []string{get, "<*1\r\n:1\r\n*1\r\n:2\r\n", get}, false},
		"Redis over TLS":               {machine.Redis, []string{">\x16\x03\x01\n", "<\x16\x03\x03\n"}, false},
	} {
		for _, pieceSize := range []int{1, 3, 1000} {
			conversation := Follow(c.database)
			for _, step := range c.script {
				send := conversation.ClientSent
				if step[0] == '<' {
					send = conversation.ServerSent
				}
				for piece := range slices.Chunk([]byte(step[1:]), pieceSize) {
					send(piece)
				}
			}
			Equal(t, fmt.Sprint(name, ", in pieces of ", pieceSize), conversation.Idle(), c.idle)
		}
	}
}

func FuzzAnyBytesAreFollowedToTheirEnd(f *testing.F) {
	f.Add([]byte("*1\r\n$2147483647\r\n"), []byte("Z\x00\x00\x00\x04"))
	f.Add([]byte("\x00\x00\x00\x08\x00\x03\x00\x00Q\xff\xff\xff\xff"), []byte("|9\r\n"))
	f.Fuzz(func(t *testing.T, client, server []byte) {
		for _, database := range []machine.Database{machine.Postgres, machine.Redis} {
			conversation := Follow(database)
			conversation.ClientSent(client)
			conversation.ServerSent(server)
			Equal(t, "both lost and idle", conversation.Lost() && conversation.Idle(), false)
		}
	})
}
