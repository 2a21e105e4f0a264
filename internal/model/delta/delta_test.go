package delta

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

// sample has a chunk of each letter, and one of zeros for each other character.
func sample(t *testing.T, whole bool, letters string, failure error) []byte {
	var encoded bytes.Buffer
	Check(t, Write(&encoded, Header{Bytes: 8 * ChunkSize, Whole: whole}, func(add func(int, []byte) error) error {
		for i, letter := range []byte(letters) {
			chunk := make([]byte, ChunkSize)
			if letter != '.' {
				chunk[100] = letter
			}
			Check(t, add(i, chunk))
		}
		return failure
	}))
	return encoded.Bytes()
}

func describe(r *Reader, err error) (text string, _ error) {
	if err != nil {
		return "", err
	}
	err = r.Each(func(index int, chunk []byte) error {
		if chunk == nil {
			text += fmt.Sprint(index, ". ")
		} else {
			text += fmt.Sprintf("%d%c ", index, chunk[100])
		}
		return nil
	})
	return text, err
}

func TestOnlyAChangeToZerosIsSent(t *testing.T) {
	for whole, want := range map[bool]string{true: "0a 2b ", false: "0a 1. 2b "} {
		got, err := describe(NewReader(bytes.NewReader(sample(t, whole, "a.b", nil))))
		Check(t, err)
		Equal(t, "the chunks", got, want)
	}
}

func TestAWritersErrorReachesTheReaderThroughAnExport(t *testing.T) {
	r, err := NewReader(bytes.NewReader(sample(t, true, "a", errors.New("a bad sector"))))
	Check(t, err)
	var file bytes.Buffer
	Check(t, r.Export(&file))
	_, err = describe(OpenExport(&file))
	ErrorContains(t, err, "a bad sector")
}

func TestNoCutOrChangedDeltaPassesForComplete(t *testing.T) {
	encoded := sample(t, false, "a.", nil)
	for at := range len(encoded) {
		if at > 200 && at < len(encoded)-40 && at%100_000 != 0 { // these are all in one payload
			continue
		}
		_, err := describe(NewReader(bytes.NewReader(encoded[:at])))
		ErrorContains(t, err, "cut short")
		encoded[at] ^= 1
		if _, err := describe(NewReader(bytes.NewReader(encoded))); err == nil {
			t.Errorf("a change to byte %d went unnoticed", at)
		}
		encoded[at] ^= 1
	}
}

func TestAFileThatIsNoWholeExportIsNamed(t *testing.T) {
	export := func(whole bool) string {
		r, err := NewReader(bytes.NewReader(sample(t, whole, "ab", nil)))
		Check(t, err)
		var file strings.Builder
		Check(t, r.Export(&file))
		return file.String()
	}
	good := export(true)
	got, err := describe(OpenExport(strings.NewReader(good)))
	Check(t, err)
	Equal(t, "the chunks", got, "0a 1b ")
	for file, want := range map[string]string{
		"":                                      "not a file from",
		"PGDMP":                                 "not a file from",
		strings.Replace(good, "1\n", "2\n", 1):  "a later release",
		strings.ReplaceAll(good, "\n", "\r\n"):  "changed as text",
		good[:len(good)/2]:                      "cut short",
		fileHeading + strings.Repeat("x", 1000): "cannot be read",
		export(false):                           "damaged",
	} {
		_, err := describe(OpenExport(strings.NewReader(file)))
		ErrorContains(t, err, want)
	}
}

func TestAReaderThatGivesUpEndsItsSource(t *testing.T) {
	encoded := sample(t, true, "abc", nil)
	source := Source(func(ctx context.Context, _ Mark, w io.Writer) error {
		_, _ = w.Write(encoded)
		<-ctx.Done()
		return nil
	})
	ErrorContains(t, source.Read(t.Context(), Mark{}, func(*Reader) error { return errors.New("no room") }), "no room")
}
