// What each pair of nodes did together. The cells of a level are one path, so that 512 nodes stay light.

function pairCells(run, choice, hosts) {
  const {outcomes, median} = outcomesOf(choice.series, choice.values);
  const places = new Map(hosts.map((host, place) => [host, place]));
  const worst = new Map();
  for (const outcome of outcomes) {
    const pair =
        run.hostsOfGroup[outcome.group].map((host) => places.get(host)).sort((first, second) => first - second);
    const key = pair[0] * hosts.length + pair[1];
    if (pair.length === 2 && key >= 0 && !(standingOf(worst.get(key) ?? {value: Infinity}) < standingOf(outcome)))
      worst.set(key, outcome);
  }
  const cells = new Map();
  for (const [key, outcome] of worst) {
    const [row, column] = [Math.floor(key / hosts.length), key % hosts.length];
    const name = `${hosts[row]} and ${hosts[column]}`;
    cells.set(key, Object.assign(gradeOf(run, outcome, median, choice.unit), {row, column, name}));
  }
  return {cells, median};
}

/** A cell is one unit wide, and drawn on both sides of the diagonal. */
function pairShapes(cells, pixels) {
  const kMostRings = 500;
  const paths = new Map();
  const signs = [];
  for (const cell of cells.values()) {
    for (const [x, y] of [[cell.row, cell.column], [cell.column, cell.row]]) {
      pushTo(paths, cell.level.name, `M${x} ${y}h1v1h-1z`);
      const centre = {x: x + 0.5, y: y + 0.5};
      if (pixels >= 12) {
        const text = pixels >= 32 && cell.level !== kFailed ? cell.brief : cell.level.sign;
        const size = (pixels >= 32 ? 10.5 : 9) / pixels;
        if (text) signs.push(svg('text', {...centre, class: `sign ${cell.level.name}`, 'font-size': size}, text));
      } else if (isPoor(cell.level) && signs.length < kMostRings) {
        signs.push(svg('circle', {cx: centre.x, cy: centre.y, r: Math.max(0.9, 5 / pixels), class: 'ring'}));
      }
    }
  }
  return [[...paths].map(([name, path]) => svg('path', {d: path.join(''), class: `patch ${name}`})), signs];
}

function drawPairs(run, choice) {
  const hosts = [...run.nodes.keys()];
  const {cells, median} = pairCells(run, choice, hosts);
  const pixels = Math.min(40, 720 / hosts.length);
  const side = pixels * hosts.length;
  const shorten = (host) => host.length > 28 ? `…${host.slice(-27)}` : host;
  const margin = 10 + 6.8 * hosts.reduce((longest, host) => Math.max(longest, shorten(host).length), 0);
  const labels = hosts.map((host, place) => {
    if (place % Math.ceil(13 / pixels) !== 0) return null;
    const middle = (place + 0.5) * pixels;
    return [
      svg('text', {x: -5, y: middle, class: 'left-label'}, shorten(host)),
      svg('text', {x: 5, y: middle, transform: 'rotate(-90)', class: 'top-label'}, shorten(host)),
    ];
  });
  const pointed = html('p', {class: 'explanation pointed'}, 'Point at a cell for its pair.');
  const describe = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height].map(
        (share) => Math.floor(share * hosts.length));
    const cell = cells.get(Math.min(x, y) * hosts.length + Math.max(x, y));
    pointed.textContent = cell ? `${cell.name}: ${cell.text}` : 'Not timed.';
  };
  const matrix =
      svg('svg', {
        viewBox: `${- margin} ${- margin} ${side + margin + 8} ${side + margin + 8}`,
        width: side + margin + 8,
        role: 'img',
        'aria-label': 'Node pairs'
      },
          svg('g', {transform: `scale(${pixels})`, class: pixels >= 12 ? 'ruled' : null}, pairShapes(cells, pixels)),
          svg('rect', {width: side, height: side, class: 'frame', pointermove: describe}), labels);
  return html('figure', {}, medianCaption(choice, median), matrix, pointed, listWorst([...cells.values()]));
}

function nodePairsSection(run) {
  const choices = choicesAmong(run, run.series.filter((series) => series.nodes === 2));
  if (choices.length === 0) return null;
  return section(
      'Node pairs',
      'A bad node fills its row and column; a bad link marks single cells. A pair with several groups shows its worst, and an empty cell was not timed.',
      picker('Case', choices, (choice) => drawPairs(run, choice)), levelLegend());
}
