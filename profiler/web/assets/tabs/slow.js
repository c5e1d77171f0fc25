// The list of slow requests. Its parameters are id, find and order.

const SLOW_ORDERS = {
  start: (a, b) => timeOf(b.Start) - timeOf(a.Start), took: (a, b) => b.Duration - a.Duration, name: (a, b) => a.Name.localeCompare(b.Name),
};

function slowSource(id) {
  const path = route('slow', {id, format: 'page'});
  return {key: path, path, title: `Slow request ${id}`};
}

class SlowTab {
  constructor({shelf, changed}) {
    this.report = new Report(changed);
    $('find').addEventListener('input', () => go({find: $('find').value}, {step: 'find'}));
    $('find-form').addEventListener('submit', (event) => {
      event.preventDefault();
      const id = $('find').value.trim();
      shelf.entries.delete(slowSource(id).key); // it may have run since
      go({id, from: '', to: '', zoom: ''});
      this.enter();
    });
    this.refresh = () => {
      shelf.forgetFailures();
      this.enter();
    };
  }

  enter() {
    this.report.load('slow?format=page');
  }

  render(params) {
    const id = params.get('id')?.trim(), find = params.get('find') ?? '', {data} = this.report;
    if ($('find').value !== find) $('find').value = find;
    fill($('slow-actions'), this.report.controls(this.refresh));
    if (data) this.list(data, id, find.trim().toLowerCase(), Object.keys(SLOW_ORDERS).find((name) => name === params.get('order')) ?? 'start');
    else fill($('slow-list'), this.report.placeholder());
    return id ? [slowSource(id)] : [];
  }

  list({Requests, Routes}, id, find, order) {
    const dropped = (Routes ?? []).map(({Name, Slow, Kept}) => [Name || '(no name)', Slow - Kept]).filter(([, n]) => n > 0);
    const more = sum(dropped.map(([, n]) => n)), named = dropped.slice(0, 5).map(([name, n]) => `${name} ${PLAIN.format(n)}`).join(', ');
    $('slow-note').textContent = `${PLAIN.format(Requests.length)} kept${more ? `; ${PLAIN.format(more)} not kept (${named}${dropped.length > 5 ? ', …' : ''})` : ''}`;
    const link = (r) => el('a', {href: linkTo({tab: 'slow', id: r.Key, find, order: order === 'start' ? '' : order}), 'data-key': r.Key}, r.Summary || r.Name || '(no name)');
    const rows = Requests.filter((r) => [r.ID, r.TraceID, r.SpanID, r.Name, r.Summary].some((text) => text.toLowerCase().includes(find)));
    showTable($('slow-list'), [
      {label: 'Request', sort: 'name', ascending: true, cell: link}, {label: 'ID', class: 'id minor', cell: (r) => el('code', {}, r.ID)},
      {label: 'Start', class: 'time', sort: 'start', cell: (r) => clock(r.Start)}, numberColumn('Took', (r) => duration(r.Duration), {sort: 'took'}),
    ], rows.sort(SLOW_ORDERS[order]), {
      order, onSort: (name) => go({order: name}), chosen: (r) => !!id && [r.Key, r.ID, r.TraceID, r.SpanID].includes(id),
      empty: Requests.length ? 'No request in the list has that text. Press Find ID to ask the program.' :
        'No request has been captured. Those that exceed SELFPERF_SLOW_THRESHOLD or profiler.WithSlowThreshold appear here.',
    });
  }
}
