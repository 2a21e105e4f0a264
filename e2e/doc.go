// Package e2e tests the rouse binary as its users meet it: real processes on
// loopback, driven through the command line, the API and HTTP.
package e2e
