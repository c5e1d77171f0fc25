// The profiler's state, and the doctor's advice.

// FIELDS has a label and a meaning for each field of Status. One that is missing here still shows.
const FIELDS = {
  Engine: ['Engine', 'what takes the samples'], CallGraph: ['Native stacks', 'how C frames are unwound'],
  Rate: ['Rate', 'samples for each second of a busy thread'], Period: ['One sample', 'what it stands for'],
  KernelFrames: ['Kernel frames'], NativeFrames: ['C and C++ frames'], Tags: ['Tags'],
  Multiplexed: ['Multiplexed', 'share of the time for which the hardware counter ran'],
  PerfThreads: ['Threads on perf events'], TickThreads: ['Threads on the tick', 'sampled by BPF when the scheduler interrupts them'],
  TimerThreads: ['Threads on timers', 'their samples have no kernel frames'], MissedThreads: ['Threads not sampled'],
  Samples: ['Samples', 'taken since the start'], Lost: ['Lost', 'samples that found no room; their time is under [lost]'],
  Truncated: ['Truncated', 'samples whose stack is incomplete'], Untagged: ['Untagged', 'samples whose tags could not be read'],
  TagsCut: ['Tags cut', 'samples with a tag that was too long, or too many'], TagsOther: ['Tags as [other]', 'samples whose tag had too many values'],
  Throttled: ['Paused by the kernel', 'times, since samples came too fast'],
  ShedTimes: ['Without their time', 'samples that still count, but are not on the timeline, to save memory'],
  ShedTags: ['Without their tags', 'samples that still count, to save memory'], ShedStacks: ['Without their stack', 'samples that still count, to save memory'],
  UnnamedAddresses: ['Unnamed addresses', 'in native code without symbols'], UnreadableFiles: ['Unreadable libraries', 'gone or damaged'],
  DebugInfoSkipped: ['Debug information skipped', 'times that native line numbers were left out to save memory or time'],
  SlowRequests: ['Slow requests captured'], SlowRequestsDropped: ['Slow requests only counted'],
  Exported: ['Exported', 'batches that arrived'], Failed: ['Failed', 'batches that were refused for good'], Dropped: ['Dropped', 'batches that found the queue full'],
  Queued: ['Queued', 'batches that wait now'], Rejected: ['Rejected', 'profiles that the backend turned down'], Retries: ['Retries'], LastError: ['Last error'],
};
const ALWAYS_SHOWN = ['Samples', 'Exported'];

function periodText(name, period) {
  if (/^(cpu|task-clock|wall|block)/.test(name)) return duration(period);
  return /^(heap|allocs)/.test(name) ? `${quantity(period, 'bytes')} allocated` : plural(period, 'event');
}

// fields lists those of a Go struct that say something.
function fields(struct) {
  const text = (name, value) => name === 'Rate' ? `${quantity(value)} Hz` : name === 'Multiplexed' ? percent(value, 1) :
    typeof value === 'boolean' ? (value ? 'yes' : 'no') : typeof value === 'number' ? PLAIN.format(value) : String(value);
  return el('dl', {}, Object.entries(struct).filter(([name, value]) => value || value === false || ALWAYS_SHOWN.includes(name)).map(([name, value]) => {
    const [label, meaning] = FIELDS[name] ?? [name];
    return [el('dt', {}, label), el('dd', {}, text(name, value), meaning !== undefined && muted(` ${meaning}`))];
  }));
}

function adviceTable(labels, rows, empty) {
  const box = el('div', {class: 'advice'});
  showTable(box, labels.map((label, i) => ({label, cell: (row) => row[i]})), rows, {empty});
  return box;
}

class StatusTab {
  constructor({changed}) {
    this.status = new Report(changed);
    this.doctor = new Report(changed);
  }

  enter() {
    this.status.load('status');
    this.doctor.load('doctor');
  }

  render() {
    const {data, loading} = this.status, controls = this.status.controls(() => this.enter());
    if (!data) {
      fill($('status'), panel('State unknown', controls, this.status.placeholder()));
      return [];
    }
    const {Running, Paused, Engine, Cost, Overhead, Events, Recorder, Helpers, Missing, Exporters, ...counters} = data, doctor = this.doctor.data;
    const state = loading ? 'Asking the program…' : (Paused && Running ? 'Paused' : Running ? 'Running' : 'Stopped') + (Engine && `, on the ${Engine} engine`);
    const event = (title, {Name, Period, ...rest}, note) => panel(title, false, note && el('p', {class: 'muted'}, note), fields({Period: Period > 0 ? periodText(Name, Period) : '', ...rest}));
    const {Samples, ...recorder} = Recorder ?? {};
    fill($('status'),
        panel(state, controls, fields({Cost: `${duration(Cost)} of CPU time, ${(100 * Overhead).toFixed(2)}% of the process's`, ...counters})),
        panel('Missing from the profiles', false, adviceTable(['What', 'Why', 'Fix'],
            (Missing ?? []).map((g) => [g.Events?.length ? `${g.What} (${g.Events.join(', ')})` : g.What, g.Why, g.Fix]), 'Nothing.')),
        doctor !== undefined && panel('Doctor: what this process may use', false, el('p', {class: 'muted'}, doctor.System), adviceTable(['Feature', 'Finding', 'Fix'],
            doctor.Features.map((f) => [[swatch(f.Available ? 'running' : 'lock'), f.Name], f.Available ? 'Available' : f.Why, f.Fix]))),
        el('div', {class: 'cards'},
            (Events ?? []).map((e) => event(`Event: ${e.Name}`, e)),
            Recorder !== null && event('Flight recorder', recorder, 'It keeps its newest samples unread, so they are not counted.'),
            (Helpers ?? []).map((e) => event(`Helper: ${e.Name}`, e, 'Sampled only for slow requests or wall time.')),
            (Exporters ?? []).map(({Name, ...rest}) => panel(`Exporter: ${Name}`, false, fields(rest)))));
    return [];
  }
}
