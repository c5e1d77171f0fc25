// Package wire writes protocol buffers field by field, for OTLP and for pprof.
package wire

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is a protocol buffer being written. Its methods append one field. They have so many
// callers that they are not inlined.
type Message []byte

// Varint leaves out a zero, as proto3 does.
//
//go:noinline
func (m Message) Varint(field protowire.Number, v uint64) Message {
	if v == 0 {
		return m
	}
	return m.OneofVarint(field, v)
}

// OneofVarint writes a zero too.
func (m Message) OneofVarint(field protowire.Number, v uint64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), v)
}

// Fixed64 writes all eight bytes.
func (m Message) Fixed64(field protowire.Number, v uint64) Message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), v)
}

// Bytes is for messages and byte strings, and writes empty ones too.
func (m Message) Bytes(field protowire.Number, b []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
}

// Packed is for a repeated number, and leaves out an empty list.
//
//go:noinline
func (m Message) Packed(field protowire.Number, list []byte) Message {
	if len(list) == 0 {
		return m
	}
	return m.Bytes(field, list)
}

// Text mends s if it is not UTF-8, for which a receiver refuses the whole request.
func (m Message) Text(field protowire.Number, s string) Message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), strings.ToValidUTF8(s, "\uFFFD"))
}
