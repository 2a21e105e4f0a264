package testenv

import (
	"runtime/debug"
	"slices"
)

// Raced reports whether the test was built with the race detector.
func Raced() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
