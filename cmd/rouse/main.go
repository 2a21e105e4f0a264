// Command rouse is a self-hosted edge that lets apps sleep.
package main

import (
	"os"

	"rouse/cmd/internal/cli"
	"rouse/hostd"
)

func main() {
	hostd.Main()
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}
