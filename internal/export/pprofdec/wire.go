package pprofdec

import "google.golang.org/protobuf/encoding/protowire"

// field is one field of a protocol buffer.
type field struct {
	number protowire.Number
	value  uint64 // of a varint
	bytes  []byte // of a string, a message or a packed list; nil for a varint
	whole  []byte // with its tag
}

// each visits the fields of a message, until the decoder fails.
func (d *decoder) each(message []byte, visit func(field)) {
	for len(message) > 0 && d.err == nil {
		number, kind, n := protowire.ConsumeTag(message)
		f, size := field{number: number}, n
		switch {
		case n < 0:
		case kind == protowire.VarintType:
			f.value, size = protowire.ConsumeVarint(message[n:])
		case kind == protowire.BytesType:
			f.bytes, size = protowire.ConsumeBytes(message[n:])
		default:
			size = protowire.ConsumeFieldValue(number, kind, message[n:])
		}
		if size < 0 {
			d.fail("it is cut short or damaged")
			return
		}
		f.whole, message = message[:n+size], message[n+size:]
		visit(f)
	}
}

// numbers returns the first fields of a message of varints, by their numbers.
func (d *decoder) numbers(message []byte) (values [7]uint64) {
	d.each(message, func(f field) {
		if int(f.number) < len(values) {
			values[f.number] = f.value
		}
	})
	return values
}

// repeated appends the numbers in a field, packed or not.
func (d *decoder) repeated(list []uint64, f field) []uint64 {
	if f.bytes == nil {
		return append(list, f.value)
	}
	for rest := f.bytes; len(rest) > 0; {
		v, n := protowire.ConsumeVarint(rest)
		if n < 0 {
			d.fail("a list of numbers is damaged")
			break
		}
		list, rest = append(list, v), rest[n:]
	}
	return list
}
