// Package version says which Rouse this is.
package version

import "runtime/debug"

// Number is in no other file: packages take theirs from `rouse version`.
const Number = "1.0.0"

// Commit returns what the binary was built from, if it was built in a checkout.
func Commit() (commit string) {
	info, _ := debug.ReadBuildInfo()
	for i := 0; info != nil && i < len(info.Settings); i++ {
		switch setting := info.Settings[i]; {
		case setting.Key == "vcs.revision":
			commit = setting.Value[:min(len(setting.Value), 12)] + commit
		case setting.Key == "vcs.modified" && setting.Value == "true":
			commit += "+changes"
		}
	}
	return commit
}
