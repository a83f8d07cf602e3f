// A chart for each collective and group shape, with the in-place case as a second line. One size is no chart.

function bandwidthCharts(run) {
  const charts = new Map();
  for (const series of run.series) {
    if (!(series.bytes > 0 && series.size > 1 && series.unit)) continue;
    const operation = series.variant.replace('/in-place', '');
    // What follows the name in the label is the provider, and the device model if there are several.
    const source = series.label.slice(series.name.length).replace(/, \d+ ranks? on \d+ nodes?/, '');
    const shape = `${counted(series.size, 'rank')} on ${counted(series.nodes, 'node')}`;
    pushTo(charts, `${series.family.replace('collective/', '')}${operation}${source}, ${shape}`, series);
  }
  return [...charts].filter(([, seriesList]) => new Set(seriesList.map((series) => series.bytes)).size > 1);
}

function drawBandwidth([title, seriesList]) {
  const pointOf = (series) => {
    const spread = spreadOf(series.rates) ?? {median: null};
    return {
      ...spread,
      isHollow: series.variant.endsWith('/in-place'),
      x: Math.log2(series.bytes),
      title: `${formatQuantity(spread.median, 'B/s')} at ${formatSize(series.bytes)}`
    };
  };
  const lines = ['out of place', 'in place']
                    .map((name, style) => {
                      const own = seriesList.filter((series) => series.variant.endsWith('/in-place') === (style === 1));
                      return {name, style, points: own.map(pointOf).sort((first, second) => first.x - second.x)};
                    })
                    .filter((line) => line.points.length > 0);
  const sizes = spreadOf(seriesList.map((series) => Math.log2(series.bytes)));
  const xAxis = {from: Math.floor(sizes.least), to: Math.ceil(sizes.greatest), ticks: []};
  for (let x = xAxis.to; x >= xAxis.from; x -= Math.ceil((xAxis.to - xAxis.from) / 5))
    xAxis.ticks.push([x, formatSize(2 ** x)]);
  const marks = [...new Set(seriesList.flatMap((series) => series.marks))];
  return html(
      'figure', {}, html('figcaption', {}, html('strong', {}, title), marksOf(marks)),
      lineChart({lines, xAxis, unit: 'B/s', label: title, withMarkers: true}),
      legend(lines.map((line) => [lineSample(line.style), `${line.name}: ${line.points.at(-1).title}`])));
}

function busBandwidthSection(run) {
  const charts = bandwidthCharts(run);
  if (charts.length === 0) return null;
  return section(
      'Bus bandwidth',
      'Over message size. A line is the median of the groups, and its band reaches from the slowest to the fastest.',
      gallery(charts, 12, drawBandwidth, 'charts'));
}
