package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"rouse/internal/model/machine"
)

// ReadLogLines calls each for every line of an answer from the logs route.
func ReadLogLines(stream io.Reader, each func(machine.LogLine)) error {
	for decoder := json.NewDecoder(stream); ; {
		var line machine.LogLine
		if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the log stream broke off: %w", err)
		}
		each(line)
	}
}
