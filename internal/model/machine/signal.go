package machine

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Signal is the name of a signal, such as SIGTERM.
type Signal string

// signals has Linux's signal numbers, whatever system the client runs on.
var signals = map[int]string{
	1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 10: "SIGUSR1",
	11: "SIGSEGV", 12: "SIGUSR2", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 18: "SIGCONT", 19: "SIGSTOP", 28: "SIGWINCH",
}

// UnmarshalText reads a number, or a name in any case, with or without its SIG.
func (s *Signal) UnmarshalText(text []byte) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(string(text)), "SIG")
	if number, err := strconv.Atoi(string(text)); err == nil {
		name = signals[number]
	}
	if len(text) == 0 {
		name = ""
	} else if !slices.Contains(slices.Collect(maps.Values(signals)), name) {
		return fmt.Errorf("%q is not a signal: use one such as SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1 or SIGKILL", text)
	}
	*s = Signal(name)
	return nil
}

// UnmarshalJSON reads a string or a number.
func (s *Signal) UnmarshalJSON(data []byte) error {
	var word string
	if json.Unmarshal(data, &word) != nil {
		word = string(data)
	}
	return s.UnmarshalText([]byte(word))
}
