package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// firstRelease answers as a node of 1.0.0 whose log has the lines 1 to last, one a second. By the
// time of a request to follow, it has ten more.
func firstRelease(last int) func(url.Values) (io.ReadCloser, error) {
	return func(values url.Values) (io.ReadCloser, error) {
		count, err := strconv.Atoi(values.Get("lines"))
		first := max(last-count+1, 1)
		if values.Get("follow") == "true" {
			last += 10
			first = 1 // each host gives that many lines
		}
		var body bytes.Buffer
		for i := first; i <= last && err == nil; i++ {
			err = json.NewEncoder(&body).Encode(machine.LogLine{Time: time.Unix(int64(i), 0), Machine: "m", Stream: "stdout", Text: fmt.Sprint(i)})
		}
		return io.NopCloser(&body), err
	}
}

func TestTheReaderFiltersForANodeThatDoesNot(t *testing.T) {
	fives := machine.LogFilter{Grep: regexp.MustCompile("5$")}
	for _, c := range []struct {
		last  int
		query LogQuery
		want  string
	}{
		{50, LogQuery{Lines: 2, Filter: fives}, "35|45"},
		{50, LogQuery{Lines: 2, Filter: fives, Follow: true}, "35|45|55"},
		{10_050, LogQuery{Lines: 0, Filter: fives, Follow: true}, "10055"},
		{50, LogQuery{Lines: 2, Filter: machine.LogFilter{Since: time.Unix(49, 0)}}, "49|50"},
		{50, LogQuery{Lines: 1, Filter: machine.LogFilter{Since: time.Unix(49, 0)}},
			"50|there are more lines since 1970-01-01T00:00:49Z than the 1 asked for: ask for up to 10000 to see earlier ones"},
		{10_050, LogQuery{Lines: 9, Filter: machine.LogFilter{Grep: regexp.MustCompile("^[4-6]5$")}},
			"55|65|only the last 10000 lines were searched, since host old has release 1.0.0"},
	} {
		var got []string
		reader := LogReader{Open: firstRelease(c.last), Node: "host old", NoteMore: true}
		Check(t, reader.Read(c.query, func(line machine.LogLine) { got = append(got, line.Text) }))
		Equal(t, fmt.Sprint(c.query), strings.Join(got, "|"), c.want)
	}
}
