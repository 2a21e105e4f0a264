package cluster

import "strings"

const unitedStates = "atl bos den dfw ewr iad lax mia ord phx sea sjc"

// regionAliases has the airport codes that each of Fly's aliases stands for.
var regionAliases = map[string]string{
	"apac": "bom hkg maa nrt sin syd",
	"eu":   "ams arn cdg fra lhr mad otp waw",
	"na":   unitedStates + " gdl qro yul yyz",
	"sa":   "bog eze gig gru scl",
	"us":   unitedStates,
	"usa":  unitedStates,
}

// RegionsIn returns the regions that a name stands for: itself, and those of an alias.
func RegionsIn(name string) []string { return append(strings.Fields(regionAliases[name]), name) }
