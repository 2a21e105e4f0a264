// Package embedded has the static programs that `make` builds first. A plain `go build` lacks them.
package embedded

import (
	"embed"
	"errors"
)

//go:embed all:programs
var programs embed.FS

// Init returns the program that every container and VM begins with.
func Init() ([]byte, error) { return read("rouse-init") }

// Supervisor returns a supervisor for plain processes alone.
func Supervisor() ([]byte, error) { return read("rouse-supervisor") }

func read(name string) ([]byte, error) {
	program, err := programs.ReadFile("programs/" + name)
	if err != nil {
		return nil, errors.New("this rouse was built without it")
	}
	return program, nil
}
