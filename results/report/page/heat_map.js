// Every GPU against the fleet's median, node by node.

const kSoakGauges = [
  ['max_temperature_celsius', 'greatest temperature', '°C'],
  ['median_power_watts', 'power', 'W'],
  ['median_sm_clock_hz', 'SM clock', 'Hz'],
];

function heatMapChoices(run) {
  const comparable =
      run.series.filter((series) => new Set(series.groups).size > 1 && (series.unit || /[we]/.test(series.statuses)));
  return worstFirst(run, comparable)
      .flatMap(
          ({series, isFlagged}) =>
              [{series, isFlagged, label: series.label, values: series.rates, unit: series.unit},
               ...kSoakGauges.filter(([key]) => key in series.gauges)
                   .map(([key, name,
                          unit]) => ({series, label: `${series.label}: ${name}`, values: series.gauges[key], unit})),
  ]);
}

function drawHeatMap(run, choice) {
  const kMostLargeCells = 256;
  const {outcomes, median} = outcomesOf(choice.series, choice.values);
  const byRank = new Map();
  for (const outcome of outcomes.sort((first, second) => standingOf(first) - standingOf(second))) {
    for (const rank of run.groups[outcome.group]) pushTo(byRank, rank, outcome);
  }
  const isLarge = run.ranks.length <= kMostLargeCells;
  const cells = [];
  const drawRank = (rank) => {
    const own = byRank.get(rank.rank) ?? [];
    const cell = gradeOf(run, own[(own.length - 1) >> 1], median, choice.unit);
    cells.push(Object.assign(cell, {name: `${rank.host} ${run.device} ${rank.seat}`}));
    const title = `${cell.name}, rank ${rank.rank}: ${cell.text}`;
    return html('i', {class: `cell ${cell.level.name}`, title}, isLarge ? cell.brief : cell.level.sign);
  };
  const nodes = [...run.nodes].map(
      ([host, ranks]) => html(
          'div', {class: 'node'}, html('span', {title: host}, host),
          html('div', {}, [...ranks].sort((first, second) => first.seat - second.seat).map(drawRank))));
  const longestName = [...run.nodes.keys()].reduce((longest, host) => Math.max(longest, host.length), 2);
  const style = `--name: ${Math.min(longestName, 40)}ch`;
  return html(
      'figure', {}, medianCaption(choice, median),
      html('div', {class: `nodes ${isLarge ? 'large' : 'small'}`, style}, nodes), listWorst(cells));
}

function heatMapSection(run) {
  const choices = heatMapChoices(run);
  if (choices.length === 0) return null;
  return section(
      `Each ${run.device} against the median`,
      `One cell a ${run.device}, in the order within its node. A retested ${
          run.device} shows its best attempt, and one that ran in several groups its median group.`,
      picker('Metric', choices, (choice) => drawHeatMap(run, choice)), levelLegend());
}
