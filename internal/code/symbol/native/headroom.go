package native

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
)

// headroom returns how much memory is left under GOMEMLIMIT and the cgroup's limit.
func headroom() int64 { return min(goHeadroom(), cgroupHeadroom(os.DirFS("/"))) }

func goHeadroom() int64 {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64() - samples[2].Value.Uint64())
}

// cgroupHeadroom returns the least that any cgroup above us has left. The page
// cache is not counted as used, since the kernel gives that up first.
func cgroupHeadroom(root fs.FS) int64 {
	read := func(name ...string) string {
		data, _ := fs.ReadFile(root, path.Join(name...)) // what is missing sets no limit
		return strings.TrimSpace(string(data))
	}
	left := int64(math.MaxInt64)
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		mount, limitFile, usedKey := "sys/fs/cgroup", "memory.max", "anon"
		if slices.Contains(strings.Split(fields[1], ","), "memory") {
			mount, limitFile, usedKey = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"
		} else if fields[1] != "" {
			continue
		}
		for dir, last := path.Join("/", fields[2]), ""; dir != last; dir, last = path.Dir(dir), dir {
			if limit, err := strconv.ParseInt(read(mount, dir, limitFile), 10, 64); err == nil {
				left = min(left, limit-statValue(read(mount, dir, "memory.stat"), usedKey))
			}
		}
	}
	return left
}

func statValue(stat, key string) int64 {
	for line := range strings.Lines(stat) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}
