// The batches that the page holds. A source says where one comes from:
//
//   key       tells it from all others
//   title     names it for people
//   link      the address that shows it, if that is not kept elsewhere
//   path      the route that gives it
//   seconds   how long it takes to record
//   once      asking again would give other data, so only a user's action does

const MAX_KEPT = 100, MAX_KEPT_BYTES = 128 << 20; // of JSON

// A run tells two recordings with equal parameters apart.
const newRun = () => Date.now().toString(36) + Math.random().toString(36).slice(2, 6);

class Shelf {
  constructor(changed) {
    this.changed = changed;
    // Each entry has its source, and one of loading, batch, error and cancelled.
    this.entries = new Map();
    this.uses = 0;
  }

  // want returns the entries of the sources on view, and fetches those that can be
  // fetched again. Of the others it forgets the failures, and stops what loads in vain.
  want(sources) {
    this.wanted = new Set(sources.map(({key}) => key));
    for (const [key, entry] of this.entries) {
      if (this.wanted.has(key) || entry.source.once || entry.batch) continue;
      entry.loading?.abort();
      this.entries.delete(key);
    }
    return sources.map((source) => {
      if (!source.once && !this.entries.has(source.key)) this.load(source);
      return Object.assign(this.entries.get(source.key) ?? {source}, {used: ++this.uses});
    });
  }

  async load(source) {
    const loading = new AbortController();
    this.entries.set(source.key, {source, loading, began: Date.now()});
    const {data, size, error} = await request(source.path, (source.seconds ?? 0) + PROFILE_PATIENCE, loading.signal)
        .catch((error) => ({error}));
    if (loading.signal.aborted) return;
    this.put(source, {batch: data, size, error});
  }

  put(source, outcome) {
    this.entries.set(source.key, {source, ...outcome, used: ++this.uses});
    this.makeRoom(source.key);
    this.changed();
  }

  cancel(source) {
    this.entries.get(source.key).loading.abort();
    this.put(source, {cancelled: true});
  }

  // forgetFailures makes the next view ask again for what may have come to be since.
  forgetFailures() {
    for (const [key, {source, error}] of this.entries) if (error && !source.once) this.entries.delete(key);
  }

  // makeRoom drops first what can be fetched again, and of each kind what was seen longest ago.
  makeRoom(newest) {
    const all = [...this.entries.values()];
    let bytes = sum(all.map(({size = 0}) => size));
    all.sort((a, b) => !!a.source.once - !!b.source.once || a.used - b.used);
    for (const {source: {key}, loading, size = 0} of all) {
      if (bytes <= MAX_KEPT_BYTES && this.entries.size <= MAX_KEPT) return;
      if (loading || key === newest || this.wanted?.has(key)) continue;
      this.entries.delete(key);
      bytes -= size;
    }
  }
}
