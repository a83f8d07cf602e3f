// Rate, temperature, power and clocks under load.

function drawTrace(trace, soak, series) {
  const timeOf = (i) => (i + 0.5) * trace.step;
  const fleet =
      trace.median.map((median, i) => ({x: timeOf(i), least: trace.least[i], median, greatest: trace.greatest[i]}));
  const slowest = trace.slowest.map((value, i) => ({x: timeOf(i), least: value, median: value, greatest: value}));
  const hasPeers = new Set(series.groups).size > 1;
  const lines = [{style: 0, points: fleet}, ...(hasPeers ? [{style: 1, points: slowest}] : [])];
  const seconds = trace.step * trace.median.length;
  const [divisor, unit] = seconds > 7200 ? [3600, 'h'] : seconds > 300 ? [60, 'min'] : [1, 's'];
  const ticks = roundTicks(seconds / divisor).map((tick) => [tick * divisor, `${Number(tick.toPrecision(3))} ${unit}`]);
  const xAxis = {from: 0, to: seconds, ticks: ticks.filter(([x]) => x <= seconds)};
  const typical = formatQuantity(spreadOf(trace.median).median, trace.unit);
  return html(
      'figure', {},
      html('figcaption', {}, html('strong', {}, trace.title), `: ${typical} as a median`, marksOf(series.marks)),
      lineChart({lines, xAxis, unit: trace.unit, label: trace.title}),
      hasPeers && legend([[lineSample(0), 'median, and range'], [lineSample(1), `slowest: ${soak.slowest}`]]));
}

function soakSection(run) {
  if (run.soaks.length === 0) return null;
  return section('Soak', 'Over the time of the load, on its first attempt.', run.soaks.map((soak) => {
    const series = run.series[soak.series];
    return [
      html('h3', {}, series.label),
      soak.noTelemetry !== '' && html('p', {class: 'explanation'}, `No telemetry: ${soak.noTelemetry}`),
      html('div', {class: 'charts'}, soak.traces.map((trace) => drawTrace(trace, soak, series))),
    ];
  }));
}
