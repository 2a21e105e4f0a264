// Command rouse is a self-hosted edge that lets apps sleep.
package main

import (
	"os"

	"rouse/hostd"
	"rouse/internal/cli"
)

func main() {
	hostd.Main()
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}
