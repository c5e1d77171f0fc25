package otlpenc

import (
	"math"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/encoding/protowire"
)

// message is a protocol buffer being written. Its methods append one field.
type message []byte

// varint leaves out a zero, as proto3 does.
func (m message) varint(field protowire.Number, v uint64) message {
	if v == 0 {
		return m
	}
	return m.oneofVarint(field, v)
}

func (m message) oneofVarint(field protowire.Number, v uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), v)
}

func (m message) fixed64(field protowire.Number, v uint64) message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), v)
}

// bytes is for messages and byte strings, and writes empty ones too.
func (m message) bytes(field protowire.Number, b []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
}

// packed is for a repeated number, and leaves out an empty list.
func (m message) packed(field protowire.Number, list []byte) message {
	if len(list) == 0 {
		return m
	}
	return m.bytes(field, list)
}

// text mends s if it is not UTF-8, for which a receiver refuses the whole request.
func (m message) text(field protowire.Number, s string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), strings.ToValidUTF8(s, "\uFFFD"))
}

// keyValue returns a common.v1.KeyValue.
func keyValue(kv attribute.KeyValue) message {
	return message{}.text(1, string(kv.Key)).bytes(2, anyValue(kv.Value))
}

// anyValue returns a common.v1.AnyValue.
func anyValue(v attribute.Value) message {
	var m message
	switch v.Type() {
	case attribute.STRING:
		return m.text(1, v.AsString())
	case attribute.BOOL:
		return m.oneofVarint(2, protowire.EncodeBool(v.AsBool()))
	case attribute.INT64:
		return m.oneofVarint(3, uint64(v.AsInt64()))
	case attribute.FLOAT64:
		return m.fixed64(4, math.Float64bits(v.AsFloat64()))
	case attribute.STRINGSLICE:
		return array(v.AsStringSlice(), attribute.StringValue)
	case attribute.BOOLSLICE:
		return array(v.AsBoolSlice(), attribute.BoolValue)
	case attribute.INT64SLICE:
		return array(v.AsInt64Slice(), attribute.Int64Value)
	case attribute.FLOAT64SLICE:
		return array(v.AsFloat64Slice(), attribute.Float64Value)
	}
	// Newer versions of otel than ours have more kinds, which we cannot name.
	switch v := v.AsInterface().(type) {
	case []attribute.Value:
		return array(v, func(v attribute.Value) attribute.Value { return v })
	case []attribute.KeyValue:
		var list message
		for _, kv := range v {
			list = list.bytes(1, keyValue(kv))
		}
		return m.bytes(6, list)
	case []byte:
		return m.bytes(7, v)
	}
	return m
}

func array[T any](items []T, value func(T) attribute.Value) message {
	var list message
	for _, item := range items {
		list = list.bytes(1, anyValue(value(item)))
	}
	return message{}.bytes(5, list)
}
