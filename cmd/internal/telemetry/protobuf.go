package telemetry

import (
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"rouse/internal/model/cluster"
)

// This file encodes the messages that OTLP's logs and traces share. The few fields that Rouse
// sends do not warrant the generated code. The numbers are those of opentelemetry-proto v1.

// message is an encoded protobuf message. Each method returns it with one more field.
type message []byte

func (m message) bytes(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// text replaces what is not UTF-8, for which a receiver would refuse the whole request.
func (m message) text(field protowire.Number, value string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), strings.ToValidUTF8(value, "\uFFFD"))
}

func (m message) enum(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

func (m message) time(field protowire.Number, value time.Time) message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), uint64(value.UnixNano()))
}

// attribute adds a KeyValue, unless its value is empty.
func (m message) attribute(field protowire.Number, key, value string) message {
	const keyField, valueField = 1, 2
	if value == "" {
		return m
	}
	return m.bytes(field, message{}.text(keyField, key).bytes(valueField, stringValue(value)))
}

// stringValue returns an AnyValue.
func stringValue(value string) message {
	const stringField = 1
	return message{}.text(stringField, value)
}

// itemField is the field of a ScopeLogs that has a LogRecord, and of a ScopeSpans that has a Span.
const itemField = 2

// withResource adds a ResourceLogs or a ResourceSpans, which have the same shape, to an export
// request. items has the records or the spans, each as an itemField.
func (m message) withResource(self cluster.Node, app, machine string, items message) message {
	const (
		requestResources                  = 1
		resourceField, scopedField        = 1, 2
		attributesField, scopeField       = 1, 1
		scopeNameField, scopeVersionField = 1, 2
	)
	resource := message{}.
		attribute(attributesField, "service.name", app).
		attribute(attributesField, "service.instance.id", machine).
		attribute(attributesField, "cloud.region", self.Region).
		attribute(attributesField, "host.name", self.Name)
	scope := message{}.text(scopeNameField, "rouse").text(scopeVersionField, self.Release)
	scoped := append(message{}.bytes(scopeField, scope), items...)
	return m.bytes(requestResources, message{}.bytes(resourceField, resource).bytes(scopedField, scoped))
}

// rejectedCount reads partial_success.rejected_* from an export response. It is zero if the response cannot be read.
func rejectedCount(response message) uint64 {
	const partialSuccessField, rejectedField = 1, 1
	partialSuccess, _ := protowire.ConsumeBytes(response.find(partialSuccessField, protowire.BytesType))
	count, _ := protowire.ConsumeVarint(message(partialSuccess).find(rejectedField, protowire.VarintType))
	return count
}

// find returns the rest of the message from a field's value on, or nil.
func (m message) find(field protowire.Number, kind protowire.Type) []byte {
	for len(m) > 0 {
		number, itsKind, length := protowire.ConsumeField(m)
		if length < 0 {
			return nil
		}
		if number == field && itsKind == kind {
			return m[protowire.SizeTag(number):]
		}
		m = m[length:]
	}
	return nil
}
