// From frames to labels. `frames[t][c]` is the probability of class c in frame t, and 0 is the blank.
// A format is an automaton: state s owns the edges first[s] to first[s + 1], with labels and targets.

const WIDTH = 64;

export class Ctc {
  constructor(mergeRepeated) {
    this.merge = mergeRepeated;
  }

  greedy(frames) {
    const path = frames.map((frame) => frame.reduce((best, chance, at) => (chance > frame[best] ? at : best), 0));
    return path.filter((label, at) => label && !(this.merge && label === path[at - 1]));
  }

  /** Of all the paths that spell `labels`, together. */
  probability(labels, frames) {
    return labels.reduce((prefix, label) => this.#grown(prefix, label, frames), this.#empty(frames)).whole;
  }

  /** The likeliest labels that `format` allows, if they are likelier than `floor`. */
  search(frames, format, floor = 0) {
    let [beam, best] = [[{ ...this.#empty(frames), state: 0 }], null];
    while (beam.length) {
      const longer = [];
      for (const prefix of beam) {
        if (format.accepting[prefix.state] && prefix.whole > floor) [best, floor] = [prefix.labels, prefix.whole];
        for (let edge = format.first[prefix.state]; edge < format.first[prefix.state + 1]; edge++)
          longer.push({ ...this.#grown(prefix, format.labels[edge], frames), state: format.targets[edge] });
      }
      beam = longer.filter(({ bound }) => bound > floor).sort((a, b) => b.bound - a.bound).slice(0, WIDTH);
    }
    return best;
  }

  #empty(frames) {
    const blank = [1];
    for (const frame of frames) blank.push(blank.at(-1) * frame[0]);
    return { labels: [], blank, label: blank.map(() => 0), whole: blank.at(-1) };
  }

  /** `blank[t]` and `label[t]` are the paths of t frames that end so. No longer text passes `bound`. */
  #grown(prefix, added, frames) {
    const doubled = this.merge && added === prefix.labels.at(-1);
    const [blank, label] = [[0], [0]];
    let bound = 0;
    frames.forEach((frame, t) => {
      const entering = prefix.blank[t] + (doubled ? 0 : prefix.label[t]);
      bound += entering * frame[added];
      label.push((entering + (this.merge ? label[t] : 0)) * frame[added]);
      blank.push((blank[t] + label[t]) * frame[0]);
    });
    return { labels: [...prefix.labels, added], blank, label, bound, whole: blank.at(-1) + label.at(-1) };
  }
}

export function allows(format, labels) {
  let state = 0;
  for (const label of labels) {
    const edge = format.labels.indexOf(label, format.first[state]);
    if (edge < 0 || edge >= format.first[state + 1]) return false;
    state = format.targets[edge];
  }
  return format.accepting[state];
}
