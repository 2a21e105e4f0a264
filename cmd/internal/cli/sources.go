package cli

import (
	"regexp"
	"slices"
	"strings"
)

// settingSource is where a flag's value was written, if not on the command line.
type settingSource struct {
	// name is the variable or the key, and place the file and line of a key.
	name, place string
}

// settingSources has the sources by the flags' names.
type settingSources map[string]settingSource

var flagMention = regexp.MustCompile(`--[a-z][a-z0-9-]*`)

// reword makes an error speak of each setting as the operator wrote it. The node's checks
// call every setting by its flag, and so need not know where a value came from.
func (s settingSources) reword(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = s.rewordLine(line)
	}
	return rewordedError{err, strings.Join(lines, "\n")}
}

func (s settingSources) rewordLine(line string) string {
	var places []string
	line = flagMention.ReplaceAllStringFunc(line, func(flag string) string {
		source, found := s[strings.TrimPrefix(flag, "--")]
		if !found {
			return flag
		}
		if source.place != "" && !slices.Contains(places, source.place) {
			places = append(places, source.place)
		}
		return source.name
	})
	if len(places) == 0 {
		return line
	}
	return strings.Join(places, ", ") + ": " + line
}

type rewordedError struct {
	cause error
	text  string
}

func (e rewordedError) Error() string { return e.text }

func (e rewordedError) Unwrap() error { return e.cause }
