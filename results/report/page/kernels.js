// Each case that memory limits, as a share of the read bandwidth.

function kernelsSection(run) {
  const kernels = run.series.filter((series) => 'share_of_ceiling' in series.gauges)
                      .map((series) => ({series, share: spreadOf(series.gauges.share_of_ceiling)}));
  if (kernels.length === 0) return null;
  const full = kernels.reduce((most, {share}) => Math.max(most, share.greatest), 1);
  const percent = (share) => `${100 * share / full}%`;
  const drawKernel = ({series, share}) => html(
      'div', {class: 'kernel'}, html('span', {}, series.label, marksOf(series.marks)),
      html(
          'div', {class: 'track'}, html('i', {
            class: `bar ${series.marks.includes('projected') ? 'projected' : ''}`,
            style: `width: ${percent(share.median)}`
          }),
          share.greatest > share.least && html('i', {
            class: 'range',
            style: `left: ${percent(share.least)}; width: ${percent(share.greatest - share.least)}`
          }),
          html('i', {class: 'ceiling', style: `left: ${percent(1)}`})),
      html('b', {}, formatPercent(share.median)),
      html('span', {class: 'number'}, formatQuantity(spreadOf(series.rates)?.median ?? null, series.unit)));
  return section(
      'Kernels against the ceiling',
      `The ceiling, at the dashed line, is each ${
          run.device}'s read bandwidth in this run. A bar is the median of the ranks, and a thin line their range. Large GEMMs, which arithmetic limits, are in the table of cases.`,
      gallery(kernels, 100, drawKernel, 'kernels'));
}
