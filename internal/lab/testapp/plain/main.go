// Plain is the test app alone. It boots many times as fast as a test binary that has
// the race detector and all of Rouse in it.
package main

import "rouse/internal/lab/testapp"

func main() { testapp.Main() }
