package dockerfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// readHealthcheck reads HEALTHCHECK [OPTIONS] CMD COMMAND, and returns nil for HEALTHCHECK NONE.
// As in Docker, the command's variables are left for its shell.
func readHealthcheck(node *parser.Node, words, shell []string) (*machine.Check, error) {
	if len(words) > 0 && strings.EqualFold(words[0], "NONE") {
		return nil, nil
	}
	if len(words) < 2 || !strings.EqualFold(words[0], "CMD") {
		return nil, errors.New("write HEALTHCHECK CMD and a command, or HEALTHCHECK NONE")
	}
	command := words[1:]
	if !node.Attributes["json"] {
		command = slices.Concat(shell, command)
	}
	times := map[string]time.Duration{}
	for _, flag := range node.Flags {
		switch name, value, _ := strings.Cut(flag, "="); name {
		case "--interval", "--timeout", "--start-period":
			duration, err := time.ParseDuration(value)
			if err != nil || duration < 0 {
				return nil, fmt.Errorf("%s is %q: write a duration with its unit, such as 30s", name, value)
			}
			times[name] = duration
		case "--retries", "--start-interval": // a check has no such settings
		default:
			return nil, fmt.Errorf("it has no option %s", name)
		}
	}
	check := imageref.Healthcheck(command, times["--interval"], times["--timeout"], times["--start-period"])
	if err := check.Validate(); err != nil {
		return nil, err
	}
	return check, nil
}
