// The list of incidents. Its parameters are id, and part: which of an incident's profiles to show.

const INCIDENT_PARTS = {'': 'During', before: 'Before', change: 'What changed', recorder: 'Flight recorder'};

const incidentLink = ({ID, Summary}) => el('a', {href: linkTo({tab: 'incidents', id: ID}), 'data-key': ID}, Summary);

function incidentSource(id, part) {
  const path = route('incidents', {id, part, format: 'page'});
  return {key: path, path, title: `Incident ${id}: ${INCIDENT_PARTS[part].toLowerCase()}`};
}

class IncidentsTab {
  constructor({changed}) {
    this.report = new Report(changed);
  }

  enter() {
    this.report.load('incidents');
  }

  render(params) {
    const id = params.get('id')?.trim(), part = Object.keys(INCIDENT_PARTS).find((name) => name === params.get('part')) ?? '', {data} = this.report;
    fill($('incident-actions'), this.report.controls());
    if (!data) fill($('incident-list'), this.report.placeholder());
    else {
      showTable($('incident-list'), [
        {label: 'Start', class: 'time', cell: ({Start}) => clock(Start)}, {label: 'Kind', class: 'time minor', cell: ({Kind}) => Kind},
        {label: 'What changed', cell: incidentLink},
      ], data, {chosen: ({ID}) => ID === id, empty: 'There has been no incident: no jump in CPU time, memory, goroutines or slow requests, and no crash.'});
    }
    fill($('incident-parts'), !!id && Object.entries(INCIDENT_PARTS).map(([name, label]) =>
      button(label, () => go({part: name, from: '', to: '', zoom: ''}), {'aria-pressed': String(name === part)})));
    return !id ? [] : part === 'change' ? [incidentSource(id, 'before'), incidentSource(id, '')] : [incidentSource(id, part)];
  }
}
