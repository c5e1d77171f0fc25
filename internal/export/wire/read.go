package wire

import "encoding/binary"

// Field is one field of a message.
type Field struct {
	Number int
	Value  uint64 // of a varint
	Bytes  []byte // of a string, a message or a packed list; nil for any other
	Size   int    // with its tag
}

// First returns the first field of a message. It reports false if that is cut short, damaged, or
// a group, which neither format has.
func First(message []byte) (f Field, ok bool) {
	tag, n := binary.Uvarint(message)
	if n <= 0 || tag>>3 == 0 || tag >= 1<<32 {
		return f, false
	}
	var length uint64
	switch tag & 7 {
	case varintType, bytesType:
		value, size := binary.Uvarint(message[n:])
		if size <= 0 {
			return f, false
		}
		if n += size; tag&7 == varintType {
			f.Value = value
		} else {
			length = value
		}
	case fixed64Type:
		length = 8
	case fixed32Type:
		length = 4
	default:
		return f, false
	}
	if length > uint64(len(message)-n) {
		return f, false
	}
	if f.Number, f.Size = int(tag>>3), n+int(length); tag&7 == bytesType {
		f.Bytes = message[n:f.Size]
	}
	return f, true
}
