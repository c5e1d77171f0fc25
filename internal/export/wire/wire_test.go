package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// check compares the first field with what the reference implementation reads.
func check(t *testing.T, message []byte) {
	got, ok := First(message)
	number, kind, size := protowire.ConsumeField(message)
	if ok != (size > 0 && kind != protowire.StartGroupType && number.IsValid()) {
		t.Fatalf("%x: %v, but its size is %d", message, ok, size)
	}
	if !ok {
		return
	}
	want := Field{Number: int(number), Size: size}
	switch _, _, tag := protowire.ConsumeTag(message); kind {
	case protowire.VarintType:
		want.Value, _ = protowire.ConsumeVarint(message[tag:])
	case protowire.BytesType:
		want.Bytes, _ = protowire.ConsumeBytes(message[tag:])
	}
	if got.Number != want.Number || got.Value != want.Value || got.Size != want.Size || !bytes.Equal(got.Bytes, want.Bytes) {
		t.Fatalf("%x: got %+v, want %+v", message, got, want)
	}
}

func TestAgainstProtowire(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		field, value, text := 1+r.IntN(15), r.Uint64()>>r.IntN(65), make([]byte, r.IntN(1<<r.IntN(16)))
		for _, m := range []Message{Message{}.OneofVarint(field, value), Message{}.Fixed64(field, value), Message{}.Bytes(field, text)} {
			if f, _ := First(m); f.Number != field || f.Size != len(m) || f.Bytes != nil && f.Size != Size(len(text)) || m[0]&7 == varintType && f.Value != value {
				t.Fatalf("%.20x was read as %+v", m, f)
			}
			check(t, m)
			check(t, m[:r.IntN(len(m))])
			m[r.IntN(min(3, len(m)))] = byte(r.Uint32())
			check(t, m)
		}
	}
}

func FuzzFirst(f *testing.F) {
	f.Add([]byte(Message{}.Text(3, "text").Varint(1, 300)))
	f.Fuzz(check)
}
