// The arms of one comparison as stacked bars, with the point at which the answer flips.

const kStepParts = [
  ['attention_seconds', 'attention'],
  ['projection_seconds', 'projections'],
  ['mlp_seconds', 'MLP or experts'],
  ['head_seconds', 'head'],
];

/** [style, name, seconds] for each part. Without --breakdown there are only two. */
function partsOf(arm) {
  if (arm.parts.head_seconds !== null) {
    return [
      ...kStepParts.map(([key, name], i) => [`part-${i}`, name, arm.parts[key]]),
      ['link', 'all-reduce', arm.parts.all_reduce_seconds]
    ];
  }
  const compute = Math.min(arm.parts.compute_seconds ?? arm.seconds ?? 0, arm.seconds ?? Infinity);
  return [['part-0', 'computing', compute], ['link', 'all-reduce', (arm.seconds ?? compute) - compute]];
}

function decodeFigure(run, index) {
  const answer = run.decode[index];
  const arms = answer.arms.map((arm) => ({...arm, parts: partsOf(arm).filter(([, , seconds]) => seconds > 0)}));
  const lengthOf = (arm) => arm.seconds ?? arm.parts.reduce((sum, [, , seconds]) => sum + seconds, 0);
  const full = arms.reduce((most, arm) => Math.max(most, lengthOf(arm)), 0);
  if (full === 0) return null;
  const percent = (seconds) => `${100 * seconds / full}%`;
  const flip = answer.breakEven === null ? null : arms[answer.single].seconds;
  const drawPart = ([style, name, seconds]) => html(
      'i', {class: style, style: `flex: ${seconds / full * 1000} 0 0`, title: `${name}: ${formatSeconds(seconds)}`},
      style !== 'link' && seconds / full > 0.012 * name.length && name);
  const drawArm = (arm, place) => html(
      'div', {class: 'arm'},
      html(
          'span', {}, html('strong', {}, arm.label), arm.arm === answer.winner && ' ✓\u00a0fastest',
          arm.arm === answer.winnerPerGpu && ' ✓\u00a0cheapest',
          marksOf([arm.basis, run.drill && 'drill'].filter((word) => word && word !== 'measured'))),
      html(
          'div', {class: 'track'},
          html(
              'div', {class: `stack ${arm.basis}`, style: `width: ${percent(lengthOf(arm))}`}, arm.parts.map(drawPart)),
          flip !== null && [answer.single, answer.parallel].includes(place) &&
              html('i', {class: 'ceiling', style: `left: ${percent(flip)}`})),
      html('b', {}, arm.seconds === null ? arm.whyUntimed : formatSeconds(arm.seconds)));
  const keys = [...new Map(arms.flatMap((arm) => arm.parts).map(([style, name]) => [name, style]))].map(
      ([name, style]) => [html('i', {class: `swatch ${style}`}), name]);
  if (flip !== null) {
    const [single, parallel] = [arms[answer.single].label, arms[answer.parallel].label];
    const text = answer.breakEven > 0 ?
        `${parallel} would tie with ${single} at ${formatSeconds(answer.breakEven)} an all-reduce` :
        `${parallel} is past it with no communication at all`;
    keys.push([html('i', {class: 'swatch dashes'}), `break-even: ${text}`]);
  }
  return html(
      'figure', {class: 'arms'}, html('figcaption', {}, 'Time a token; shorter is better.'), arms.map(drawArm),
      legend(keys));
}
