package testenv

import (
	"os"
	"testing"
)

// LongVariable is set by `make test-long`.
const LongVariable = "ROUSE_TEST_LONG"

func isLong() bool { return os.Getenv(LongVariable) != "" }

// LongOnly skips the test, except under `make test-long`. The test lacks nothing, so
// ROUSE_TEST_STRICT allows this skip. Call it before looking for root or a program.
func LongOnly(t testing.TB) {
	t.Helper()
	if !isLong() {
		t.Skip("it takes long: run `make test-long`")
	}
}

// Repetitions returns long under `make test-long`, and otherwise short.
func Repetitions(short, long int) int {
	if isLong() {
		return long
	}
	return short
}
