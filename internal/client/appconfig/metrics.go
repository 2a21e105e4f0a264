package appconfig

import "rouse/internal/model/machine"

// readMetrics reads [metrics], and its older spelling under [experimental]. Release 1.0.0 ignored
// both, so a mistake in them only warns: a file that deployed then still deploys.
func (r *reader) readMetrics() {
	var entries []value
	r.root.Tolerate("the first is used", func() { entries = r.root.Get("metrics", "metric").Items() })
	for _, v := range entries {
		var metrics machine.Metrics
		var groups []*machine.Config
		valid := v.Tolerate("the metrics are not collected", func() {
			metrics = readMetricsEndpoint(v.Get("port"), v.Get("path"))
			groups = r.groupsOf(v, r.defaultGroup())
			https := v.Get("https")
			if https.Bool() {
				https.Fail("metrics are fetched without TLS")
			}
		})
		if valid && !v.IsEmpty() {
			addMetrics(v, groups, metrics)
		}
	}
	experimental := r.root.Get("experimental")
	port := experimental.Get("metrics_port")
	path := experimental.Get("metrics_path")
	if port.IsEmpty() && path.IsEmpty() {
		return
	}
	var metrics machine.Metrics
	valid := experimental.Tolerate("the metrics are not collected", func() { metrics = readMetricsEndpoint(port, path) })
	if valid {
		addMetrics(experimental, r.defaultGroup(), metrics)
	}
}

func readMetricsEndpoint(port, path value) machine.Metrics {
	metrics := machine.Metrics{Port: port.Int(1, 65535), Path: path.Text()}
	path.Check((&machine.Config{Metrics: &metrics}).Validate())
	return metrics
}

// addMetrics gives an endpoint to each of the groups that has none yet.
func addMetrics(v value, groups []*machine.Config, metrics machine.Metrics) {
	for _, config := range groups {
		switch {
		case config.Metrics != nil:
			v.Warn("these metrics are not collected: process group %s has an endpoint already, and can have one", config.Group())
		case metrics.Port == 0 && config.Service() == nil:
			v.Warn("these metrics are not collected: they need a port, since process group %s has no service", config.Group())
		default:
			config.Metrics = &metrics
		}
	}
}
