// Lines with a band around each. Lines differ in dashes and markers as well as colour.



/** From zero, at steps of 1, 2 or 5 times a power of ten, to just beyond `greatest`. */
function roundTicks(greatest) {
  const rough = (greatest > 0 ? greatest : 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= rough);
  return Array.from({length: Math.max(1, Math.ceil(greatest / step)) + 1}, (unused, i) => i * step);
}

function lineSample(style) {
  return svg('svg', {width: 28, height: 10}, svg('path', {d: 'M0 5h28', class: `line style-${style}`}));
}

/**
 * `lines` are {points, style}, and a point is {x, least, median, greatest, title}; a null median breaks the line.
 * `xAxis` is {from, to, ticks: [[x, text]]}, and `limit` an [x, text] that is drawn upright. A point may be `isHollow`.
 */
function lineChart({lines, xAxis, unit, label, withMarkers = false, limit = null}) {
  const [width, height, left, top] = [372, 170, 84, 10];
  const greatest = lines.flatMap((line) => line.points).reduce((most, point) => Math.max(most, point.greatest ?? 0), 0);
  const ticks = roundTicks(greatest);
  const xOf = (x) => (width * (x - xAxis.from) / (xAxis.to - xAxis.from || 1)).toFixed(1);
  const yOf = (y) => (height * (1 - y / ticks.at(-1))).toFixed(1);
  const drawLine = ({points, style}) => {
    const known = points.filter((point) => point.median !== null);
    const edge = (key) => known.map((point) => `${xOf(point.x)},${yOf(point[key])}`);
    const path = points.map(
        (point, i) => point.median === null ?
            '' :
            `${i > 0 && points[i - 1].median !== null ? 'L' : 'M'}${xOf(point.x)} ${yOf(point.median)}h0`);
    const name = `style-${style}`;
    return [
      svg('polygon', {points: [...edge('greatest'), ...edge('least').reverse()].join(' '), class: `band ${name}`}),
      svg('path', {d: path.join(''), class: `line ${name}`}),
      withMarkers &&
          known.map(
              (point) =>
                  svg('circle', {
                    cx: xOf(point.x),
                    cy: yOf(point.median),
                    r: 3,
                    class: `marker ${name}${point.isHollow ? ' hollow' : ''}`
                  },
                      svg('title', {}, point.title))),
    ];
  };
  return svg(
      'svg', {
        viewBox: `${- left} ${- top} ${width + left + 28} ${height + top + 24}`,
        role: 'img',
        'aria-label': label,
        class: 'chart'
      },
      ticks.map(
          (y) =>
              [svg('path', {d: `M0 ${yOf(y)}h${width}`, class: 'grid'}),
               svg('text', {x: -6, y: yOf(y), class: 'left-label'}, formatQuantity(y, unit).replace(/^[\d.]+/, Number)),
  ]),
      xAxis.ticks.map(
          ([x, text]) =>
              [svg('path', {d: `M${xOf(x)} ${height}v4`, class: 'grid'}),
               svg('text', {x: xOf(x), y: height + 17, class: 'bottom-label'}, text),
  ]),
      limit &&
          [
            svg('path', {d: `M${xOf(limit[0])} 0v${height}`, class: 'limit'}),
            svg('text', {x: xOf(limit[0]), y: -2, class: 'bottom-label'}, limit[1])
          ],
      lines.map(drawLine));
}
