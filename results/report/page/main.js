// Fills the places that the composition leaves. A figure for which the run has no results is left out.

addEventListener('DOMContentLoaded', () => {
  const kFigures = {
    'findings-map': findingsMap,
    'heat-map': heatMapSection,
    'node-pairs': nodePairsSection,
    'bus-bandwidth': busBandwidthSection,
    'kernels': kernelsSection,
    'decode': decodeFigure,
    'serving': servingFigure,
    'soak': soakSection,
    'records': recordsSection,
    'ranks': ranksTable,
  };
  document.querySelectorAll('table.list').forEach(enhanceTable);
  const run = readRun();
  for (const place of document.querySelectorAll('[data-figure]')) {
    try {
      fill(place, {}, [kFigures[place.dataset.figure](run, Number(place.dataset.index))]);
    } catch (error) {
      reportError(error);
      place.append(html('p', {}, `The figure '${place.dataset.figure}' could not be drawn: ${error.message}`));
    }
  }
  document.querySelectorAll('h2').forEach((heading, i) => {
    heading.id = `section-${i + 1}`;
    document.querySelector('nav').append(html('a', {href: `#${heading.id}`}, heading.textContent));
  });
  addEventListener('beforeprint', () => document.querySelectorAll('details').forEach((fold) => fold.open = true));
  document.body.dataset.drawn = '';
});
