package otlpenc

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/export/wire"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

// What requests hold is tested in internal/test/collector, with the generated types.

func TestNothingToSay(t *testing.T) {
	idle := batchtest.CPU()
	idle.Samples = []model.Sample{{Stack: []int32{5}, Value: batchtest.Period / 3}}
	for _, b := range []*model.Batch{{}, batchtest.Model(&model.Profile{Event: "cpu"}), batchtest.Model(idle)} {
		for _, r := range NewRequests(b, Options{}, 1<<20) {
			if got, _ := r.Encode(); got != nil {
				t.Errorf("a batch without samples gave %d bytes", len(got))
			}
		}
	}
}

func TestSplitKeepsEachSampleOnce(t *testing.T) {
	batch := batchtest.Model(batchtest.CPU(), batchtest.Busy(1, 37), batchtest.CPU())
	seen, parts := map[*model.Sample]bool{}, map[*model.Profile][]int{}
	var descend func(Request)
	descend = func(r Request) {
		if first, second, ok := r.Split(); ok {
			descend(first)
			descend(second)
			return
		}
		if len(r.samples) != 1 || seen[&r.samples[0]] {
			t.Fatalf("a last piece is %+v", r.samples)
		}
		if slices.Contains(parts[r.profile], r.part) {
			t.Errorf("two pieces are part %d", r.part)
		}
		seen[&r.samples[0]], parts[r.profile] = true, append(parts[r.profile], r.part)
	}
	for _, r := range NewRequests(batch, Options{}, 2000) {
		descend(r)
	}
	if len(seen) != 4+37+4 {
		t.Errorf("%d samples are left", len(seen))
	}
}

func TestLinkedIDsAreSentOnceAsBytes(t *testing.T) {
	request, _ := NewRequests(batchtest.Model(batchtest.CPU()), Options{}, 1<<20)[0].Encode()
	if bytes.Contains(request, []byte(batchtest.SpanID)) || bytes.Count(request, []byte("\xa1\xa2\xa3\xa4\xa5\xa6\xa7\xa8")) != 1 {
		t.Errorf("the request is %q", request)
	}
}

func TestAnswers(t *testing.T) {
	partial := wire.Message{}.Text(9, "from a later version").Bytes(1, wire.Message{}.Varint(1, 3).Text(2, "too old"))
	if n, warning, err := ParseResponse(partial); n != 3 || warning != "too old" || err != nil {
		t.Errorf("ParseResponse = %d, %q, %v", n, warning, err)
	}
	if _, _, err := ParseResponse(partial[:len(partial)-1]); err == nil {
		t.Error("an answer that is cut short was read")
	}
	if got := ParseStatus(wire.Message{}.Varint(1, 3).Text(2, "bad")); got != "bad" {
		t.Errorf("ParseStatus = %q", got)
	}
	info := wire.Message{}.Text(1, "type/google.rpc.RetryInfo").Bytes(2, wire.Message{}.Bytes(1, wire.Message{}.Varint(1, 2).Varint(2, 5e8)))
	if got, _ := ParseRetryInfo(wire.Message{}.Varint(1, 8).Bytes(3, info).Bytes(3, wire.Message{}.Text(1, "type/Other"))); got != 2500*time.Millisecond {
		t.Errorf("ParseRetryInfo = %v", got)
	}
}

func FuzzAnswers(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		seed := wire.Message{}.Bytes(1, wire.Message{}.Varint(1, r.Uint64()).Varint(2, r.Uint64()))
		seed[r.IntN(len(seed))] ^= byte(r.IntN(2) << r.IntN(8))
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		n, warning, _ := ParseResponse(answer)
		delay, _ := ParseRetryInfo(answer)
		if int64(n) < 0 || len(warning) > len(answer) || len(ParseStatus(answer)) > len(answer) || retryDelay(answer) < 0 || delay < 0 {
			t.Errorf("%q gave nonsense", answer)
		}
	})
}
