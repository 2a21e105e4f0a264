package apiserver

import (
	"strconv"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// linesOf makes a line of each word, such as a3 for a line of machine a at second 3.
func linesOf(words string) (lines []machine.LogLine) {
	for word := range strings.FieldsSeq(words) {
		second, _ := strconv.ParseInt(word[1:], 10, 64)
		lines = append(lines, machine.LogLine{Machine: word[:1], Time: time.Unix(second, 0), Text: word})
	}
	return lines
}

func wordsOf(lines []machine.LogLine) string {
	var words []string
	for _, line := range lines {
		words = append(words, line.Text)
	}
	return strings.Join(words, " ")
}

func TestALineThatComesARoundLateIsStillPutInOrder(t *testing.T) {
	var sent, held []machine.LogLine
	for _, round := range []string{"a2 a4", "b1 b3 a6", "b5", ""} {
		var due []machine.LogLine
		due, held = release(held, linesOf(round))
		sent = append(sent, due...)
	}
	Equal(t, "the lines", wordsOf(sent), "b1 a2 b3 a4 b5 a6")
}

func TestANewStreamRepeatsNoLineAndLosesNone(t *testing.T) {
	for name, test := range map[string]struct{ read, stream, want string }{
		"lines in between":          {"a2 a3", "a1 a2 a3 a4", "a4"},
		"lines with one time":       {"a1 a2 a2", "a1 a2 a2 a2", "a2"},
		"a machine that lags":       {"b1 a3", "b1 b2 a3", "b2"},
		"a machine with old lines":  {"a3", "b1 a3 b4", "b4"},
		"a clock that is set back":  {"a5", "a5 a1 a2", "a1 a2"},
		"a host that had no output": {"", "a1", "a1"},
	} {
		position := newLogPosition(1)
		for _, line := range linesOf(test.read) {
			position.advance(line)
		}
		position.reopen()
		var fresh []machine.LogLine
		for _, line := range linesOf(test.stream) {
			if position.advance(line) {
				fresh = append(fresh, line)
			}
		}
		Equal(t, name, wordsOf(fresh), test.want)
	}
}

func TestAStreamThatDoesNotReachBackIsAGap(t *testing.T) {
	for stream, gaps := range map[string]int{"a1 a2 a5": 0, "b2 a5": 0, "a5 a6": 1} {
		position := newLogPosition(1)
		position.advance(linesOf("a2")[0])
		position.reopen()
		found := 0
		for _, line := range linesOf(stream) {
			if position.missesLinesBefore(line) {
				found++
			}
			position.advance(line)
		}
		Equal(t, "gaps in "+stream, found, gaps)
	}
}
