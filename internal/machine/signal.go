package machine

import (
	"fmt"
	"slices"
	"strings"
)

// Signal is the name of a signal that may stop a machine, such as SIGTERM.
type Signal string

var signals = []string{"SIGINT", "SIGTERM", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGKILL", "SIGSTOP"}

// UnmarshalText reads a name in any case, with or without its SIG.
func (s *Signal) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*s = ""
		return nil
	}
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(string(text)), "SIG")
	if !slices.Contains(signals, name) {
		return fmt.Errorf("%q is not a stop signal: use one of %s", text, strings.Join(signals, ", "))
	}
	*s = Signal(name)
	return nil
}
