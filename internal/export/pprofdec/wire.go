package pprofdec

import (
	"encoding/binary"

	"github.com/selfperf/selfperf/internal/export/wire"
)

// each visits the fields of a message, until the decoder fails.
func (d *decoder) each(message []byte, visit func(wire.Field)) {
	for len(message) > 0 && d.err == nil {
		f, ok := wire.First(message)
		if !ok {
			d.fail("it is cut short or damaged")
			return
		}
		message = message[f.Size:]
		visit(f)
	}
}

// numbers returns the first fields of a message of varints, by their numbers.
func (d *decoder) numbers(message []byte) (values [7]uint64) {
	d.each(message, func(f wire.Field) {
		if f.Number < len(values) {
			values[f.Number] = f.Value
		}
	})
	return values
}

// repeated appends the numbers in a field, packed or not.
func (d *decoder) repeated(list []uint64, f wire.Field) []uint64 {
	if f.Bytes == nil {
		return append(list, f.Value)
	}
	for rest := f.Bytes; len(rest) > 0; {
		v, n := binary.Uvarint(rest)
		if n <= 0 {
			d.fail("a list of numbers is damaged")
			break
		}
		list, rest = append(list, v), rest[n:]
	}
	return list
}
