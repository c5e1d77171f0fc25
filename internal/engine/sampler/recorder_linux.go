//go:build amd64 || arm64

package sampler

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/sample"
)

// A flight recorder is a stream whose buffers overwrite themselves. Its memory is
// divided once. On the perf engine half goes to the kernel's rings; on the bpf
// engine a little is kept for threads that need timers.

// leastBufferBytes is enough for the smallest buffer that the signal handler can have,
// at the default size and depth of stacks.
const leastBufferBytes = 768 << 10

// recorderRings is into how many parts the memory that is left for rings is divided,
// for the next ring to take one.
func recorderRings() int { return 4 + runtime.GOMAXPROCS(0) }

func (s *Stream) recorderProbeBytes() int {
	switch {
	case s.rings:
		return s.cfg.RecorderBytes / 2
	case s.probe == bpfProbe:
		return s.cfg.RecorderBytes - s.recorderBufferBytes()
	}
	return s.cfg.RecorderBytes
}

func (s *Stream) recorderBufferBytes() int {
	if s.probe == bpfProbe {
		return max(leastBufferBytes, s.cfg.RecorderBytes/16)
	}
	return s.recorderProbeBytes()
}

// recorderRoom returns how many bytes are left for rings.
func (s *Stream) recorderRoom() int {
	room := s.cfg.RecorderBytes - s.recorderProbeBytes()
	for _, t := range s.perfed {
		if t.past != nil {
			room -= t.locked
		}
	}
	return room
}

// former is a thread that has been freed, and the descriptor that its signals named.
type former struct {
	tid int32
	fd  int
}

const (
	keptRings   = 3    // of the threads that ended last, for their kernel frames
	keptFormers = 4096 // at least
)

// reapRecorder frees the threads that have ended, but for the last few that have rings.
func (s *Stream) reapRecorder() {
	if !s.rings {
		s.reap()
		return
	}
	old := len(s.gone) - keptRings
	if old <= 0 {
		return
	}
	if len(s.former) >= 2*keptFormers {
		s.former = slices.Delete(s.former, 0, keptFormers)
	}
	for _, t := range s.gone[:old] {
		if t.past != nil {
			s.former = append(s.former, former{t.tid, t.events[0].FD()})
		}
	}
	kept := slices.Clone(s.gone[old:])
	s.gone = s.gone[:old]
	s.reap()
	s.gone = kept
}

// tendRecorder reads no sample. It looks at the mappings if nothing reports them,
// since a library may be gone by the time of a snapshot.
func (s *Stream) tendRecorder() time.Duration {
	now := clock.Monotonic()
	s.reapRecorder()
	if s.env.threads.AllWatched() {
		return calmPoll
	}
	if now-s.readAt >= int64(busyPoll)/2 {
		s.readAt = now
		s.env.maps.Rescan()
	}
	return busyPoll
}

// Snapshot implements [engine.Recorder].
func (s *Stream) Snapshot(since int64, sink engine.Sink) {
	shot := snapshot{Stream: s, since: since, sink: sink}
	if s.program != nil {
		s.program.Snapshot(&s.raw, func(raw *sample.Raw) { shot.emit(raw, s.period) })
	}
	shot.copyRings()
	if s.buffer != nil {
		s.buffer.Snapshot(shot.fromHandler)
	}
	// What is left lost its other half, or never had one.
	for _, records := range shot.kernel {
		for _, k := range records {
			if !k.taken && k.time >= shot.oldest && s.layout.Decode(k.bytes, &s.record) == nil {
				shot.emit(s.unprobed(&s.record), s.period)
			}
		}
	}
}

type snapshot struct {
	*Stream
	since  int64
	sink   engine.Sink
	kernel map[int32][]kernelRecord // by time
	oldest int64                    // of the handler's records
	fds    map[int32]int            // of each thread's event
}

type kernelRecord struct {
	time  int64
	bytes []byte
	taken bool
}

func (s *snapshot) emit(raw *sample.Raw, value int64) {
	if raw.Time >= s.since && value > 0 {
		raw.Count, raw.Value = 1, value
		s.sink.Raw(raw)
	}
}

func (s *snapshot) copyRings() {
	s.kernel, s.fds = make(map[int32][]kernelRecord), make(map[int32]int)
	for _, f := range s.former {
		s.fds[f.tid] = f.fd
	}
	for _, t := range s.perfed {
		if t.past == nil {
			continue
		}
		s.fds[t.tid] = t.events[0].FD()
		records, err := t.past.Snapshot(make([]byte, t.past.Size()))
		if err != nil {
			s.trouble("kernel frames in a snapshot", err)
		}
		for _, bytes := range records {
			if s.layout.Decode(bytes, &s.record) == nil && s.record.Type == perf.Sample {
				s.kernel[t.tid] = append(s.kernel[t.tid], kernelRecord{time: s.record.Time, bytes: bytes})
			}
		}
	}
}

func (s *snapshot) fromHandler(r *signal.Record) {
	if s.oldest == 0 || r.Time() < s.oldest {
		s.oldest = r.Time()
	}
	if r.FromTimer() {
		// Records are in no order, and their neighbours may be gone, so each is weighed alone.
		s.buffer.Decode(r, &s.raw)
		s.emit(&s.raw, r.Expiries()*s.period)
		return
	}
	records := s.kernel[r.TID()]
	after, _ := slices.BinarySearchFunc(records, r.Time(), func(k kernelRecord, time int64) int { return cmp.Compare(k.time, time) })
	if fd, known := s.fds[r.TID()]; known && after == 0 && r.FromEvent(fd) {
		// The thread's ring has wrapped sooner than the handler's buffer, or is gone.
		s.buffer.Decode(r, &s.raw)
		s.emit(&s.raw, s.period)
	}
	// Samples share a record only if the thread stayed in the kernel between them. Its
	// own record may have been overwritten, so the oldest is not trusted with more.
	for i := after - 1; i >= 0 && !records[i].taken; i-- {
		rec := &s.record
		if s.layout.Decode(records[i].bytes, rec) != nil || !s.belongs(rec, r) || i < after-1 && (!rec.InKernel || rec.Time < s.oldest) {
			break
		}
		records[i].taken = true
		s.emit(s.joined(rec, r), s.period)
	}
}
