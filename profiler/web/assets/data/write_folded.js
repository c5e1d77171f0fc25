// Writes the samples of a view as folded stacks: a line for each stack, with its functions
// from the root and its value. A comparison has two values, the earlier scaled to the later.

function encodeFolded({profile, stacks: {start, frame}, samples, value, comparison}) {
  // The format has no escapes, so a name must not contain its separators.
  const names = profile.frames.map(({name}) => name.replaceAll(';', ':').replace(/[\r\n]/g, ' '));
  const stackOf = (s) => Array.from(frame.subarray(start[s], start[s + 1]), (f) => names[f]).join(';') || '[no frames]';
  const valuesOf = (group) => {
    if (!comparison) return [total(group, value)];
    const {before, after} = comparison.of(group);
    return [before, after].map((rate) => rate * comparison.exposure[1]);
  };
  const lines = [...Map.groupBy(samples, stackOf)].map(([stack, group]) => `${stack} ${valuesOf(group).map(Math.round).join(' ')}\n`);
  return new Blob(lines.sort(), {type: 'text/plain'});
}
