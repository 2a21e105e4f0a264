package network

import (
	"fmt"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestOnlyResolversThatAMachineCanReachAreKept(t *testing.T) {
	const text = "# nameserver 192.0.2.9\nnameserver 127.0.0.53\nnameserver ::1\nnameserver\nsearch a\nnameserver\t192.0.2.1 # first\nnameserver 192.0.2.2"
	Equal(t, "resolvers", fmt.Sprint(parseResolvers(text)), "[192.0.2.1 192.0.2.2]")
}
