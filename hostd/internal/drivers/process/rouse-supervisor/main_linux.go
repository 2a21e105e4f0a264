// Command rouse-supervisor supervises a tree of processes. The daemon's own binary can do
// the same, and takes twice as long to start.
package main

import "rouse/hostd/internal/drivers/supervisor"

func main() { supervisor.Main(nil) }
