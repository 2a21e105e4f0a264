// Package telemetry is what a node writes for systems outside the cluster: the access log, and
// machines' lines and wakes' spans for a receiver of OTLP or syslog. None of it ever makes a request
// or an app wait. No error or log line has a credential, or anything that a receiver has sent.
package telemetry

import (
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/hostd"
	"rouse/internal/model/cluster"
	"rouse/proxy"
)

// Outputs has what the proxy and the host are given. The field of an output that is off is nil.
type Outputs struct {
	OnAccess   func(proxy.Access)
	OnWakeSpan func(proxy.WakeSpan)
	LogSink    hostd.LogSink

	closers []func()
}

// Open connects to no receiver, so a node starts while its receivers are down.
func Open(config Config, self cluster.Node, logger *slog.Logger, metrics prometheus.Registerer) (*Outputs, error) {
	logs, traces, err := config.receivers()
	if err != nil {
		return nil, err
	}
	o := &Outputs{}
	if config.AccessLog != "" {
		log, err := openAccessLog(config.AccessLog, logger, metrics)
		if err != nil {
			return nil, err
		}
		o.OnAccess = log.add
		o.closers = append(o.closers, log.close)
	}
	switch {
	case logs == nil:
	case logs.isOTLP():
		client := newOTLPClient(logs, logger)
		o.LogSink = &otlpLogs{client: client, self: self}
		o.closers = append(o.closers, client.close)
	default:
		sink := &syslogSink{receiver: logs, self: self}
		o.LogSink = sink
		o.closers = append(o.closers, sink.close)
	}
	if traces != nil {
		exporter := startSpanExporter(newOTLPClient(traces, logger), self, logger, metrics)
		o.OnWakeSpan = exporter.add
		o.closers = append(o.closers, exporter.close)
	}
	return o, nil
}

// Close gives what is queued a moment to be written. The proxy and the host must have stopped.
func (o *Outputs) Close() {
	var closing sync.WaitGroup
	for _, closeOutput := range o.closers {
		closing.Go(closeOutput)
	}
	closing.Wait()
}
