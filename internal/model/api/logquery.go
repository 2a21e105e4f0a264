package api

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"time"

	"rouse/internal/model/machine"
)

// MaxLogLines is the most lines from the past that the logs route gives.
const MaxLogLines = 10_000

// LogQuery selects an app's output.
type LogQuery struct {
	Machine string
	// Lines is how many of the newest lines that match Filter to begin with.
	Lines  int
	Follow bool
	Filter machine.LogFilter
}

func (q LogQuery) values() url.Values {
	values := url.Values{"machine": {q.Machine}, "lines": {strconv.Itoa(q.Lines)}, "follow": {strconv.FormatBool(q.Follow)}}
	if !q.Filter.Since.IsZero() {
		values.Set("since", q.Filter.Since.UTC().Format(time.RFC3339Nano))
	}
	if q.Filter.Grep != nil {
		values.Set("grep", q.Filter.Grep.String())
	}
	if q.Filter.Streams != "" {
		values.Set("stream", q.Filter.Streams)
	}
	return values
}

// LogNote returns a line about the answer itself. Such a line has no machine, and passes every filter.
func LogNote(text string) machine.LogLine {
	return machine.LogLine{Time: time.Now().UTC(), Stream: machine.StreamRouse, Text: text}
}

// MoreLinesNote says that a query with a start time matches more lines than it has asked for.
func MoreLinesNote(q LogQuery) machine.LogLine {
	advice := fmt.Sprintf("ask for up to %d", MaxLogLines)
	if q.Lines >= MaxLogLines {
		advice = "narrow the search"
	}
	since := q.Filter.Since.UTC().Format(time.RFC3339)
	return LogNote(fmt.Sprintf("there are more lines since %s than the %d asked for: %s to see earlier ones", since, q.Lines, advice))
}

// LogReader calls the logs route of one node. A node of release 1.0.0 ignores a filter, so the
// reader then asks for all the lines that the node will give, and filters them itself.
type LogReader struct {
	// Open makes a request with these parameters, and returns the answer's body.
	Open func(url.Values) (io.ReadCloser, error)
	// Node is what notes call the node.
	Node string
	// NoteMore makes the reader add MoreLinesNote where a node of 1.0.0 fails to.
	NoteMore bool
}

// Read calls each with the lines that the query selects.
func (r LogReader) Read(q LogQuery, each func(machine.LogLine)) error {
	if q.Filter.IsZero() {
		return r.request(q.values(), each)
	}
	nodeFilters := false
	probe := url.Values{"probe": {"true"}, "lines": {"0"}}
	err := r.request(probe, func(line machine.LogLine) { nodeFilters = nodeFilters || line.Text == ProbeAnswer })
	if err != nil {
		return err
	}
	if nodeFilters {
		return r.request(q.values(), each)
	}
	searched, err := r.filterPast(q, each)
	if err != nil || !q.Follow {
		return err
	}
	// This stream begins with the past too, so that no line falls between the two requests.
	return r.request(LogQuery{Machine: q.Machine, Lines: MaxLogLines, Follow: true}.values(), func(line machine.LogLine) {
		if line.Machine == "" || !searched.covers(line) && q.Filter.Matches(line) {
			each(line)
		}
	})
}

// ProbeAnswer is the text of the note with which a node that applies filters answers ?probe.
const ProbeAnswer = "this node applies since, grep and stream"

func (r LogReader) request(values url.Values, each func(machine.LogLine)) error {
	stream, err := r.Open(values)
	if err != nil {
		return err
	}
	defer stream.Close()
	return ReadLogLines(stream, each)
}

// filterPast passes on the newest matches among the node's last MaxLogLines lines, and then any notes.
func (r LogReader) filterPast(q LogQuery, each func(machine.LogLine)) (*searchedLines, error) {
	searched := &searchedLines{newest: map[[2]string]time.Time{}}
	var matches, notes []machine.LogLine
	err := r.request(LogQuery{Machine: q.Machine, Lines: MaxLogLines}.values(), func(line machine.LogLine) {
		if line.Machine == "" {
			notes = append(notes, line)
			return
		}
		searched.add(line)
		if q.Filter.Matches(line) {
			matches = append(matches, line)
		}
	})
	if err != nil {
		return nil, err
	}
	leftOut := max(len(matches)-q.Lines, 0)
	if leftOut > 0 && r.NoteMore && !q.Filter.Since.IsZero() {
		notes = append(notes, MoreLinesNote(q))
	}
	if leftOut == 0 && searched.isCut() && searched.oldest.After(q.Filter.Since) {
		notes = append(notes, LogNote(fmt.Sprintf("only the last %d lines were searched, since %s has release 1.0.0", MaxLogLines, r.Node)))
	}
	for _, line := range slices.Concat(matches[leftOut:], notes) {
		each(line)
	}
	return searched, nil
}

// searchedLines is the extent of an answer whose lines came oldest first.
type searchedLines struct {
	count  int
	oldest time.Time
	newest map[[2]string]time.Time // by machine and stream
}

func (s *searchedLines) add(line machine.LogLine) {
	if s.count == 0 {
		s.oldest = line.Time
	}
	s.count++
	s.newest[[2]string{line.Machine, line.Stream}] = line.Time
}

// isCut reports whether the node may have had older lines than it gave.
func (s *searchedLines) isCut() bool { return s.count >= MaxLogLines }

// covers reports whether a line was in the answer, or was too old to be.
func (s *searchedLines) covers(line machine.LogLine) bool {
	return !line.Time.After(s.newest[[2]string{line.Machine, line.Stream}]) || s.isCut() && line.Time.Before(s.oldest)
}
