// Requests to the handler.

const REPORT_PATIENCE = 10, PROFILE_PATIENCE = 30; // seconds to wait for an answer

// endpoint resolves a route beside the page, wherever that is mounted.
const endpoint = (route) => location.origin + location.pathname.replace(/\/?$/, '/') + route;

// route joins a route's name and those of its parameters that have a value.
const route = (name, values) => `${name}?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;

// request returns the JSON of an answer, and its size. Its errors are fit to show.
async function request(path, seconds, cancel) {
  const timeout = AbortSignal.timeout(Math.ceil(seconds * 1000));
  let response, text;
  try {
    response = await fetch(endpoint(path), {signal: cancel ? AbortSignal.any([timeout, cancel]) : timeout});
    text = await response.text();
  } catch {
    throw new Error(timeout.aborted ? `The program did not answer within ${seconds} s. It may be stopped, hung or overloaded.` :
      'The program cannot be reached. It may have exited.');
  }
  // The handler explains its refusals. Any other answer comes from something in front of it.
  if (!response.ok && response.headers.has('X-Go-Pprof')) throw new Error(sentence(text.trim().replace(/^selfperf: /, '').slice(0, 2000)));
  try {
    if (response.ok) return {data: JSON.parse(text), size: text.length};
  } catch { /* reported below */ }
  throw new Error(`The answer (HTTP status ${response.status}) is not the profiler's. A proxy or a login may be in the way.`);
}

// Report is the latest answer of a route that changes over time, such as status.
class Report {
  constructor(changed) {
    this.changed = changed;
  }

  async load(path) {
    this.loading?.abort();
    const loading = this.loading = new AbortController();
    this.path = path;
    queueMicrotask(this.changed);
    const {data, error} = await request(path, REPORT_PATIENCE, loading.signal).catch((error) => ({error}));
    if (loading.signal.aborted) return;
    Object.assign(this, {data, error, loading: null, time: Date.now()});
    this.changed();
  }

  // controls returns a Refresh button, and says how old the answer is.
  controls(refresh = () => this.load(this.path)) {
    return [
      this.loading ? el('span', {class: 'busy'}, 'Waiting for the program…') : this.data !== undefined && muted(`as of ${clock(this.time)}`),
      button('Refresh', refresh),
    ];
  }

  // placeholder returns what stands in for an answer that is not there.
  placeholder() {
    return this.error && !this.loading ? failure(this.error) : notice('Loading…');
  }
}
