// How far a value is from the median. Each level has a sign of its own, so that none depends on colour.

const kLevels = [
  {name: 'far-below', sign: '▼', text: 'over 25% below', under: 0.75},
  {name: 'below', sign: '▽', text: '10 to 25% below', under: 0.9},
  {name: 'just-below', sign: '−', text: '3 to 10% below', under: 0.97},
  {name: 'usual', sign: '', text: 'within 3%', under: 1.03},
  {name: 'just-above', sign: '+', text: '3 to 10% above', under: 1.1},
  {name: 'above', sign: '△', text: 'over 10% above', under: Infinity},
];
const kFailed = {
  name: 'failed',
  sign: '✕',
  text: 'wrong or error'
};
const kAbsent = {
  name: 'absent',
  sign: '·',
  text: 'not timed'
};

/** An outcome, or none, against the median: its level, a few letters for a large cell, and a sentence. */
function gradeOf(run, outcome, median, unit) {
  if (!outcome) return {level: kAbsent, brief: kAbsent.sign, text: kAbsent.text, standing: Infinity};
  const standing = standingOf(outcome);
  if (outcome.value === null) {
    return {
      level: kFailed,
      brief: outcome.status,
      text: `${outcome.status}: ${run.reasons[outcome.reason] ?? ''}`,
      standing
    };
  }
  const ratio = median > 0 ? outcome.value / median : 1;
  const level = kLevels.find((candidate) => ratio < candidate.under) ?? kLevels.at(-1);
  const brief = formatChange(ratio);
  return {level, brief, text: `${formatQuantity(outcome.value, unit)} (${brief})`, standing};
}

function isPoor(level) { return level === kFailed || level.under <= 0.9; }

function levelLegend() {
  return legend([kFailed, ...kLevels, kAbsent].map(
      (level) => [html('i', {class: `cell ${level.name}`}, level.sign), level.text]));
}

/** The few worst by name: at scale they are too small to point at, and paper has no tooltips. */
function listWorst(cells) {
  const kMostListed = 16;
  const poor = cells.filter((cell) => isPoor(cell.level)).sort((first, second) => first.standing - second.standing);
  if (poor.length === 0) return html('p', {class: 'explanation'}, 'None has failed, or is over 10% below the median.');
  const items = poor.slice(0, kMostListed).map((cell) => {
    const text = cell.level === kFailed ? cell.brief : cell.text;
    return html('li', {}, html('i', {class: `cell ${cell.level.name}`}, cell.level.sign), ` ${cell.name}: ${text}`);
  });
  if (poor.length > kMostListed) items.push(html('li', {}, `and ${poor.length - kMostListed} more`));
  return html('ul', {class: 'worst'}, items);
}

function medianCaption(choice, median) {
  const text = median === null ? 'nothing was timed' : `the median is ${formatQuantity(median, choice.unit)}`;
  return html('figcaption', {}, html('strong', {}, choice.label), `: ${text}`, marksOf(choice.series.marks));
}
