// Sums and groups over lists of samples. A mask has a 1 for each frame that it picks.

function total(samples, value) {
  let all = 0;
  for (let i = 0; i < samples.length; i++) all += value[samples[i]];
  return all;
}

// samplesWithValue lists the samples that a filter has left.
function samplesWithValue(value) {
  const samples = new Int32Array(value.length);
  let n = 0;
  for (let s = 0; s < value.length; s++) if (value[s] > 0) samples[n++] = s;
  return samples.subarray(0, n);
}

// samplesThrough returns a 1 for each sample whose stack has a frame of the mask.
function samplesThrough({start, frame}, mask) {
  const through = new Uint8Array(start.length - 1);
  for (let s = 0; s < through.length; s++) {
    for (let at = start[s]; at < start[s + 1] && !through[s]; at++) through[s] = mask[frame[at]];
  }
  return through;
}

// sumByFunction returns the self and total value of each frame, without the first
// skip frames of each stack. A recursive function counts once for each stack.
function sumByFunction({start, frame}, frameCount, samples, value, skip = 0) {
  const self = new Float64Array(frameCount), all = new Float64Array(frameCount), seenIn = new Int32Array(frameCount).fill(-1);
  for (let i = 0; i < samples.length; i++) {
    const s = samples[i], amount = value[s], end = start[s + 1];
    if (!amount || end === start[s]) continue;
    self[frame[end - 1]] += amount;
    for (let at = start[s] + skip; at < end; at++) {
      const f = frame[at];
      if (seenIn[f] !== s) all[f] += amount;
      seenIn[f] = s;
    }
  }
  return {self, total: all};
}

function leafKind(profile, {start, frame}, sample) {
  return start[sample + 1] > start[sample] ? profile.frames[frame[start[sample + 1] - 1]].kind : MARKER;
}

// sumByKind splits a value by the kind of code at the end of each stack.
function sumByKind(profile, stacks, samples, value) {
  const kinds = KINDS.map(() => 0);
  for (const s of samples) kinds[leafKind(profile, stacks, s)] += value[s];
  return kinds;
}

// STACK_END stands for the caller of a root, and the callee of a leaf.
const STACK_END = -1;

// surroundings groups the samples of a function by its callers, its callees and its
// sites. Under recursion a sample can be in several groups, but in each only once.
function surroundings({start, frame, site}, samples, mask) {
  const callers = new Map(), callees = new Map(), sites = new Map();
  const add = (groups, key, s) => {
    const group = groups.get(key);
    if (!group) groups.set(key, [s]);
    else if (group.at(-1) !== s) group.push(s);
  };
  for (const s of samples) {
    for (let at = start[s]; at < start[s + 1]; at++) {
      if (!mask[frame[at]]) continue;
      add(callers, at > start[s] ? frame[at - 1] : STACK_END, s);
      add(callees, at + 1 < start[s + 1] ? frame[at + 1] : STACK_END, s);
      add(sites, site[at], s);
    }
  }
  return {callers, callees, sites};
}
