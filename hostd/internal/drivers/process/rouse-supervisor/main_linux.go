// Command rouse-supervisor supervises a tree of processes. The rouse binary can do the same,
// but takes twice as long to start.
package main

import "rouse/hostd/internal/drivers/supervisor"

func main() { supervisor.Main(nil) }
