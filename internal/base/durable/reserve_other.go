//go:build !linux

package durable

// Reserve needs Linux, and does nothing elsewhere.
func Reserve(string, int64) error { return nil }
