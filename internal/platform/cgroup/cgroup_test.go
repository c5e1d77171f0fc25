package cgroup

import (
	"testing"
	"testing/fstest"
	"time"
)

func TestLimits(t *testing.T) {
	for name, c := range map[string]struct {
		files      map[string]string
		memory     Memory
		throttling Throttling
	}{
		"no cgroups": {},
		"no limits in version 2": {files: map[string]string{
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n", "sys/fs/cgroup/cpu.max": "max 100000\n",
		}},
		"no limits in version 1": {files: map[string]string{
			"proc/self/cgroup":                           "3:cpu:/\n2:memory:/\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":         "-1\n",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us":        "100000\n",
		}},
		"the parent is tighter in memory, the child in CPU": {
			files: map[string]string{
				"proc/self/cgroup":                 "0::/pod/app\n",
				"sys/fs/cgroup/pod/app/memory.max": "5000\n",
				"sys/fs/cgroup/pod/memory.max":     "1000\n",
				"sys/fs/cgroup/pod/memory.stat":    "anon 700\nfile 290\nshmem 20\nanon_thp 1\n",
				"sys/fs/cgroup/pod/cpu.max":        "200000 100000\n",
				"sys/fs/cgroup/pod/app/cpu.max":    "50000 100000\n",
				"sys/fs/cgroup/pod/app/cpu.stat":   "usage_usec 9\nnr_periods 40\nnr_throttled 10\nthrottled_usec 2500\n",
			},
			memory: Memory{1000, 720}, throttling: Throttling{0.5, 40, 10, 2500 * time.Microsecond},
		},
		"a container of version 1 sees its group as the root": {
			files: map[string]string{
				"proc/self/cgroup":                           "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n",
				"sys/fs/cgroup/memory/memory.limit_in_bytes": "100\n",
				"sys/fs/cgroup/memory/memory.stat":           "rss 1\ntotal_rss 50\n",
				"sys/fs/cgroup/cpu/cpu.cfs_quota_us":         "150000\n",
				"sys/fs/cgroup/cpu/cpu.cfs_period_us":        "100000\n",
				"sys/fs/cgroup/cpu/cpu.stat":                 "nr_periods 7\nnr_throttled 3\nthrottled_time 900\n",
			},
			memory: Memory{100, 50}, throttling: Throttling{1.5, 7, 3, 900},
		},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		limits := find(root)
		if got, ok := limits.Memory(); got != c.memory || ok != (c.memory != Memory{}) {
			t.Errorf("%s: memory is %+v, %v; want %+v", name, got, ok, c.memory)
		}
		if got, ok := limits.Throttling(); got != c.throttling || ok != (c.throttling != Throttling{}) {
			t.Errorf("%s: throttling is %+v, %v; want %+v", name, got, ok, c.throttling)
		}
	}
}
