package api

import "rouse/internal/model/machine"

// ActivityPath is the route for Activity, for clients and between nodes.
const ActivityPath = "/v1/activity"

// Activity is what the nodes have seen since they started, as far back as they keep it.
type Activity struct {
	// Wakes is newest first, and Latencies oldest first.
	Wakes     []machine.WakeTrace `json:"wakes"`
	Latencies []machine.Latencies `json:"latencies"`
	// FirstBucketMS and IntervalMS give the shape of Latencies.
	FirstBucketMS float64 `json:"first_bucket_ms"`
	IntervalMS    int64   `json:"interval_ms"`
	// Unreachable names the nodes that are left out, since they did not answer.
	Unreachable []string `json:"silent"`
}
