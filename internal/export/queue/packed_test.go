package queue

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

// fill sets all of v at random, so that a field which is added to the model and
// does not survive packing fails the test.
func fill(t *testing.T, r *rand.Rand, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(0, r.Int64()).UTC()))
	case v.CanInt():
		v.SetInt(int64(r.Uint64()) >> r.IntN(64))
	case v.CanUint():
		v.SetUint(r.Uint64() >> r.IntN(64))
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprint(r.IntN(200))[1:])
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, r, v.Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(t, r, v.Field(i))
		}
	case v.Kind() == reflect.Slice:
		for i := range r.IntN(4) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(t, r, v.Index(i))
		}
	case v.Kind() == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, r, key)
		fill(t, r, value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	default:
		t.Fatalf("cannot fill a %v", v.Type())
	}
}

func TestPackingLosesNothing(t *testing.T) {
	if n := reflect.TypeFor[model.Batch]().NumField(); n != 2 {
		t.Fatalf("a batch has %d fields, and packing keeps two", n)
	}
	for seed := range uint64(50) {
		want := batchtest.Model()
		fill(t, rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(&want.Profiles).Elem())
		if got, err := pack(want).unpack(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: the batch changed (%v)", seed, err)
		}
	}
}

func BenchmarkPack(b *testing.B) {
	batch := batchtest.Model(batchtest.Busy(1, 990))
	b.ReportAllocs()
	for b.Loop() {
		b.ReportMetric(float64(len(pack(batch).data)), "packed-bytes")
	}
}
