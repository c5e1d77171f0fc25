// What comes before the profile of a slow request or an incident: its summary, and who is to blame.

function showLead({request, incident, namesakes}) {
  const subject = request ?? incident;
  $('lead').hidden = !subject;
  if (subject === $('lead').subject) return; // or the stacks that are open would close
  $('lead').subject = subject;
  if (request) fill($('lead'), requestLead(request, namesakes ?? []));
  else fill($('lead'), incident && incidentLead(incident));
}

const stackList = (frames) => el('ol', {class: 'stack'}, (frames ?? []).map(({Function: name, File, Line}) =>
  el('li', {}, el('code', {}, name), ' ', File !== '' && muted(`${baseName(File)}:${Line}`))));

function requestLead(request, namesakes) {
  const culprit = (c) => el('div', {}, el('h3', {}, `${c.Likely ? 'Likely culprit' : 'Culprit'}: ${c.Function}`),
      muted([`${percent(c.Share, 1)} of the blame`, ...Object.entries(c.Tags ?? {}).map((tag) => tagText(...tag))].join(', ')), stackList(c.Stack));
  const cause = (c) => el('details', {}, el('summary', {}, meter([[c.Duration / request.Duration, 'accent']]), c.Text),
      el('div', {class: 'thirds'}, (c.Culprits ?? []).map(culprit),
          el('div', {}, el('h3', {}, 'Where the request was'), c.Stack?.length ? stackList(c.Stack) : muted('No stack was seen.'))));
  return [
    el('h2', {}, request.Name || '(no name)', ' ', muted(present([duration(request.Duration), clock(request.Start), `ID ${request.ID}`,
      request.TraceID !== '' && `trace ${request.TraceID}`]).join(' · '))),
    el('p', {class: 'summary'}, request.Summary), (request.Causes ?? []).map(cause),
    namesakes.length > 0 && el('p', {}, 'Other captures with this ID: ',
        namesakes.map((other) => [el('a', {href: linkTo({tab: 'slow', id: other.Key})}, `${clock(other.Start)}, ${duration(other.Duration)}`), ' '])),
  ];
}

function incidentLead(incident) {
  const at = incident.Tag.indexOf('='), stacks = () => go({show: incident.Event, fn: incident.Function, graph: 'callers', zoom: ''});
  return [
    el('h2', {}, 'Incident ', muted(`${incident.Kind} · ${clock(incident.Start)} to ${clock(incident.End)}`)),
    el('p', {class: 'summary'}, incident.Summary), (incident.Notes ?? []).map((note) => el('p', {class: 'muted'}, sentence(note))),
    el('div', {class: 'bar'}, incident.Function !== '' && button(`Stacks of ${shortName(incident.Function, GO)}`, stacks),
        at > 0 && button(`Only ${incident.Tag}`, () => toggleTag(incident.Tag.slice(0, at), incident.Tag.slice(at + 1)))),
  ];
}
