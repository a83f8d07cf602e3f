// Each arm's speed for one user against its tokens for each GPU, as the load rises.

function servingFigure(run, index) {
  const answer = run.serving[index];
  const pointOf = (arm, point) => ({
    x: 1 / point.tpot,
    least: point.rate,
    median: point.rate,
    greatest: point.rate,
    isHollow: point.isLate,
    title: `${arm.label}, ${point.concurrency} in flight: ${formatQuantity(point.rate, 'tok/s')}, ` +
        `${formatSeconds(point.tpot)} a token, ${formatSeconds(point.ttft)} to the first`,
  });
  const lines = answer.arms
                    .map((arm, i) => ({
                           arm,
                           style: i % 4,
                           points: arm.points.filter((point) => point.tpot > 0).map((point) => pointOf(arm, point))
                         }))
                    .filter((line) => line.points.length > 0);
  if (lines.length === 0) return null;
  const limit = answer.tpot > 0 ? [1 / answer.tpot, `limit: ${formatSeconds(answer.tpot)}`] : null;
  const ticks = roundTicks(Math.max(limit?.[0] ?? 0, ...lines.flatMap((line) => line.points.map((point) => point.x))));
  const xAxis = {from: 0, to: ticks.at(-1), ticks: ticks.map((x) => [x, `${Number(x.toPrecision(3))}`])};
  const title = `Output tokens a second for a ${run.device} (up), against those for a user at p99 (across)`;
  const late = answer.ttft > 0 ? `. Hollow points take over ${formatSeconds(answer.ttft)} to the first token` : '';
  return html(
      'figure', {class: 'serving'}, html('figcaption', {}, html('strong', {}, title), late),
      lineChart({lines, xAxis, unit: 'tok/s', label: title, withMarkers: true, limit}),
      legend(lines.map(
          ({arm, style}) => [lineSample(style), arm.label + (arm.basis === 'measured' ? '' : ` (${arm.basis})`)])));
}
