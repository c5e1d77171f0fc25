// Recordings and snapshots. Each has a run in its address, and only a user's action makes one.

// heldLinks lists the recordings or snapshots that the page holds.
function heldLinks(shelf, tab, current) {
  const held = [...shelf.entries.values()].filter(({source, batch, loading}) => source.tab === tab && (batch || loading));
  return held.length > (held.some(({source}) => source.key === current) ? 1 : 0) && [muted('In this page:'), held.map(({source}) =>
    el('a', {href: source.link, 'data-key': source.key, 'aria-current': source.key === current}, source.title))];
}

class RecordTab {
  constructor({shelf}) {
    this.shelf = shelf;
    this.idle = () => notice('Choose an event and press Record. Continuous profiling goes on meanwhile.',
        ['From a terminal: ', el('code', {}, `go tool pprof '${endpoint('profile?seconds=5')}'`)]);
    $('record-form').addEventListener('submit', (event) => {
      event.preventDefault();
      this.start(Object.fromEntries(new FormData($('record-form'))));
    });
  }

  start(values) {
    const next = {...values, tab: 'record', run: newRun(), from: '', to: ''};
    this.shelf.load(this.sourceOf(assign(address(), next)));
    go(next);
  }

  sourceOf(params) {
    const values = Object.fromEntries(['event', 'freq', 'seconds'].map((name) => [name, params.get(name) ?? ''])), run = params.get('run') ?? '';
    const path = route('profile', {...values, format: 'page'});
    return {
      key: `${path}#${run}`, path, tab: 'record', link: linkTo({tab: 'record', ...values, run}), once: true, noun: 'recording',
      title: `${values.event || 'cpu'} for ${values.seconds} s at ${clock(Date.now())}`, seconds: clamp(Number(values.seconds) || 0, 0, 86400), again: () => this.start(values),
    };
  }

  // Without the list, events can still be typed.
  async enter() {
    if ($('events').firstChild) return;
    const events = await request('doctor', REPORT_PATIENCE).then(({data}) => data.Events ?? [], () => []);
    fill($('events'), events.map((name) => el('option', {value: name})));
  }

  render(params) {
    const source = params.has('seconds') ? this.sourceOf(params) : null;
    if (source?.key !== this.shown || !this.filled) {
      for (const name of ['event', 'freq', 'seconds']) $('record-form').elements[name].value = params.get(name) ?? (name === 'seconds' ? 5 : '');
    }
    Object.assign(this, {shown: source?.key, filled: true});
    fill($('recordings'), heldLinks(this.shelf, 'record', source?.key));
    return source ? [source] : [];
  }
}

class FlightTab {
  constructor({shelf}) {
    this.shelf = shelf;
    $('snapshot').addEventListener('click', () => this.start());
  }

  start(options) {
    const run = newRun();
    this.shelf.load(this.sourceOf(run));
    go({run, from: '', to: ''}, options);
  }

  sourceOf(run) {
    return {
      key: `snapshot#${run}`, path: 'snapshot?format=page', tab: 'flight', link: linkTo({tab: 'flight', run}), once: true, noun: 'snapshot',
      title: `Snapshot at ${clock(Date.now())}`, again: () => this.start(),
    };
  }

  enter() {}

  render(params) {
    if (!params.has('run')) {
      queueMicrotask(() => address().has('run') || this.start({replace: true}));
      return [];
    }
    const source = this.sourceOf(params.get('run'));
    fill($('snapshots'), heldLinks(this.shelf, 'flight', source.key));
    return [source];
  }
}
