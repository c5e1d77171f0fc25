// Package wire writes and reads protocol buffers field by field, for OTLP and for pprof.
//
// The module google.golang.org/protobuf would be one more in every build, and reads the program's
// file as soon as any of it is imported.
package wire

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

const varintType, fixed64Type, bytesType, fixed32Type = 0, 1, 2, 5

// Message is a protocol buffer being written. Its methods append one field. They have so many
// callers that they are not inlined.
type Message []byte

// Append appends a number to a packed list.
//
//go:noinline
func Append(list []byte, v uint64) []byte { return binary.AppendUvarint(list, v) }

// Bool returns the number for b.
func Bool(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// Varint leaves out a zero, as proto3 does.
//
//go:noinline
func (m Message) Varint(field int, v uint64) Message {
	if v == 0 {
		return m
	}
	return m.OneofVarint(field, v)
}

// OneofVarint writes a zero too.
func (m Message) OneofVarint(field int, v uint64) Message {
	return Append(Append(m, uint64(field)<<3|varintType), v)
}

// Fixed64 writes all eight bytes.
func (m Message) Fixed64(field int, v uint64) Message {
	return binary.LittleEndian.AppendUint64(Append(m, uint64(field)<<3|fixed64Type), v)
}

// Header begins a message or a string of so many bytes.
func (m Message) Header(field, length int) Message {
	return Append(Append(m, uint64(field)<<3|bytesType), uint64(length))
}

// Size returns that of a header, for a field below 16, and what follows it.
func Size(length int) int { return 1 + (bits.Len(uint(length)|1)+6)/7 + length }

// Bytes is for messages and byte strings, and writes empty ones too.
func (m Message) Bytes(field int, b []byte) Message { return append(m.Header(field, len(b)), b...) }

// Packed is for a repeated number, and leaves out an empty list.
//
//go:noinline
func (m Message) Packed(field int, list []byte) Message {
	if len(list) == 0 {
		return m
	}
	return m.Bytes(field, list)
}

// Text mends s if it is not UTF-8, for which a receiver refuses the whole request.
func (m Message) Text(field int, s string) Message {
	s = strings.ToValidUTF8(s, "\uFFFD")
	return append(m.Header(field, len(s)), s...)
}
