package telemetry

import (
	"context"
	"time"

	"rouse/hostd"
	"rouse/internal/model/cluster"
)

// otlpLogs is a hostd.LogSink for OTLP.
type otlpLogs struct {
	client *otlpClient
	self   cluster.Node
}

// Send makes a resource of each run of lines from one machine.
func (s *otlpLogs) Send(ctx context.Context, lines []hostd.ShippedLine) (rejected int, err error) {
	var request, records message
	now := time.Now()
	for i, line := range lines {
		records = records.bytes(itemField, logRecord(line, now))
		if i == len(lines)-1 || lines[i+1].Machine != line.Machine {
			request = request.withResource(s.self, line.App, line.Machine, records)
			records = records[:0]
		}
	}
	return s.client.export(ctx, request, len(lines))
}

// logRecord has no severity, since a stream says nothing of that.
func logRecord(line hostd.ShippedLine, observed time.Time) message {
	const timeField, bodyField, attributesField, observedField = 1, 5, 6, 11
	return message{}.
		time(timeField, line.Time).
		bytes(bodyField, stringValue(line.Text)).
		attribute(attributesField, "log.iostream", line.Stream).
		time(observedField, observed)
}
